/* Passes over raw bytes: what two texts share at either end, and where the lines are. */
#include "stages.h"

/* How many lines `line_bounds` finds between chances to stop. */
#define STRIDE_LINES ((size_t)1 << 16)

/* The whole lines that both texts start with. Unless a patch is wanted, endings may differ. */
struct run common_prefix(struct job *job, struct text a, struct text b)
{
    struct run total = {0, 0, 0}, piece;

    do {
        piece = job->kernels->same_lines(text_from(a, total.a_size), text_from(b, total.b_size),
                                         !job->wants_patch);
        total.a_size += piece.a_size;
        total.b_size += piece.b_size;
        total.lines += piece.lines;
        job_spend(job, piece.a_size / BYTES_PER_EFFORT);
    } while (piece.a_size >= STRIDE_BYTES);
    return total;
}

/* The size of the whole lines that both texts end with, byte for byte. Lines that differ only in
   their endings are left to the searches, which pass over them with `common_prefix`. */
size_t common_suffix(struct job *job, struct text a, struct text b)
{
    size_t most = min_size(a.size, b.size), same = 0, piece;

    do {
        piece = job->kernels->same_tail(a.data + a.size - same, b.data + b.size - same,
                                        min_size(STRIDE_BYTES, most - same));
        same += piece;
        job_spend(job, piece / BYTES_PER_EFFORT);
    } while (piece == STRIDE_BYTES);

    if (starts_line(a, a.size - same) && starts_line(b, b.size - same)) {
        return same;
    }
    /* A half-matched line is a changed line, so hand it back to the search. */
    return a.size - job->kernels->line_end(a, a.size - same);
}

size_t count_lines(struct job *job, struct text text)
{
    /* The last byte ends a line whether or not it is a newline. */
    size_t count = text.size > 0, before_last = text.size - count;

    for (size_t at = 0; at < before_last; at += STRIDE_BYTES) {
        struct text piece = slice(text, at, min_size(at + STRIDE_BYTES, before_last));

        count += job->kernels->count_newlines(piece);
        job_spend(job, piece.size / BYTES_PER_EFFORT);
    }
    return count;
}

uint32_t *line_bounds(struct job *job, struct side side)
{
    uint32_t *bounds = job_take(job, side.lines + 1 + LINE_ENDS_SPILL, sizeof *bounds);

    bounds[0] = 0;
    for (size_t line = 0; line < side.lines; line += STRIDE_LINES) {
        size_t count = min_size(STRIDE_LINES, side.lines - line);

        job->kernels->line_ends(side.text, bounds[line], bounds + line + 1, count);
        job_spend(job, (bounds[line + count] - bounds[line]) / BYTES_PER_EFFORT);
    }
    return bounds;
}
