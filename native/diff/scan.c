/* Passes over raw bytes: what two texts share at either end, and where the lines are. */
#include "stages.h"

/* The whole lines that both texts start with. Unless a patch is wanted, endings may differ. */
struct run common_prefix(struct job *job, struct text a, struct text b)
{
    struct run total = {0}, piece;

    do {
        piece = job->kernels->same_lines(text_from(a, total.a_size), text_from(b, total.b_size),
                                         !job->wants_patch);
        total.a_size += piece.a_size;
        total.b_size += piece.b_size;
        total.lines += piece.lines;
        total.partial = piece.partial;
        job_spend(job, (piece.a_size + piece.partial) / BYTES_PER_EFFORT);
    } while (piece.a_size >= STRIDE_BYTES);
    return total;
}

/* Byte for byte. Lines that differ only in their endings are left to the searches, which pass over
   them with `common_prefix`. */
size_t common_tail(struct job *job, struct text a, struct text b)
{
    size_t most = min_size(a.size, b.size), same = 0, piece;

    do {
        piece = job->kernels->same_tail(a.data + a.size - same, b.data + b.size - same,
                                        min_size(STRIDE_BYTES, most - same));
        same += piece;
        job_spend(job, piece / BYTES_PER_EFFORT);
    } while (piece == STRIDE_BYTES);
    return same;
}

struct trim {
    struct text a, b;
    bool from_start;
    struct ends found;
};

static void trim_one_end(struct job *job, void *argument)
{
    struct trim *trim = argument;

    if (trim->from_start) {
        trim->found.head = common_prefix(job, trim->a, trim->b);
    } else {
        trim->found.tail = common_tail(job, trim->a, trim->b);
    }
}

struct ends common_ends(struct job *job, struct text a, struct text b)
{
    struct trim start = {a, b, .from_start = true}, end = {a, b, .from_start = false};

    job_both(job, trim_one_end, &start, &end, job_is_large(job, min_size(a.size, b.size)));

    /* Where the two overlap, the head has the bytes. */
    struct run head = start.found.head;
    size_t left = min_size(a.size - head.a_size, b.size - head.b_size);

    return (struct ends){head, min_size(end.found.tail, left),
                         a.size == b.size && end.found.tail == a.size};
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

static void measure_side(struct job *job, void *argument)
{
    struct side *side = argument;

    side->middle = job->kernels->line_end(side->text, side->text.size / 2);
    side->lines_before_middle = count_lines(job, slice(side->text, 0, side->middle));
    side->lines = side->lines_before_middle + count_lines(job, text_from(side->text, side->middle));
}

void measure_sides(struct job *job, struct side *old, struct side *new)
{
    job_both(job, measure_side, old, new,
             job_is_large(job, min_size(old->text.size, new->text.size)));
}

void find_bounds(struct job *job, struct text text, uint32_t *bounds, size_t lines)
{
    for (size_t line = 0; line < lines; line += LINES_BETWEEN_CHECKS) {
        size_t count = min_size(LINES_BETWEEN_CHECKS, lines - line);

        job->kernels->line_ends(text, bounds[line], bounds + line + 1, count);
        job_spend(job, (bounds[line + count] - bounds[line]) / BYTES_PER_EFFORT);
    }
}
