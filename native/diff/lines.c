/* Linear passes over raw bytes: the common prefix and suffix, line counts and line offsets. */
#include "stages.h"

/* The whole lines that both texts start with. Unless a patch is wanted, endings may differ. */
struct prefix common_prefix(struct job *job, struct text a, struct text b)
{
    struct prefix total = {0}, chunk;

    do {
        chunk = job->kernels->prefix_lines(text_from(a, total.a_size), text_from(b, total.b_size),
                                           !job->wants_patch);
        total.a_size += chunk.a_size;
        total.b_size += chunk.b_size;
        total.lines += chunk.lines;
        total.partial = chunk.partial;
        job_tick(job, (chunk.a_size + chunk.partial) / BYTES_PER_TICK);
    } while (chunk.a_size >= CHUNK_BYTES);
    return total;
}

/* The common suffix, byte for byte. Lines that differ only in their endings are left to the
   searches, which skip them with `common_prefix`. */
size_t common_suffix(struct job *job, struct text a, struct text b)
{
    size_t limit = min_size(a.size, b.size), same = 0, chunk;

    do {
        chunk = job->kernels->suffix_bytes(a.data + a.size - same, b.data + b.size - same,
                                           min_size(CHUNK_BYTES, limit - same));
        same += chunk;
        job_tick(job, chunk / BYTES_PER_TICK);
    } while (chunk == CHUNK_BYTES);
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
        trim->found.prefix = common_prefix(job, trim->a, trim->b);
    } else {
        trim->found.suffix = common_suffix(job, trim->a, trim->b);
    }
}

struct ends trim_ends(struct job *job, struct text a, struct text b)
{
    struct trim front = {a, b, .from_start = true}, back = {a, b, .from_start = false};

    job_fork_join(job, trim_one_end, &front, &back,
                  job_wants_thread(job, min_size(a.size, b.size)));

    /* Bytes that are in both the prefix and the suffix count as prefix. */
    struct prefix prefix = front.found.prefix;
    size_t left = min_size(a.size - prefix.a_size, b.size - prefix.b_size);

    return (struct ends){prefix, min_size(back.found.suffix, left),
                         a.size == b.size && back.found.suffix == a.size};
}

size_t count_lines(struct job *job, struct text text)
{
    /* The last byte ends a line whether or not it is a newline. */
    size_t count = text.size > 0, before_last = text.size - count;

    for (size_t at = 0; at < before_last; at += CHUNK_BYTES) {
        struct text chunk = slice(text, at, min_size(at + CHUNK_BYTES, before_last));

        count += job->kernels->count_newlines(chunk);
        job_tick(job, chunk.size / BYTES_PER_TICK);
    }
    return count;
}

static void count_side(struct job *job, void *argument)
{
    struct side *side = argument;

    side->middle = job->kernels->line_end(side->text, side->text.size / 2);
    side->lines_before_middle = count_lines(job, slice(side->text, 0, side->middle));
    side->lines = side->lines_before_middle + count_lines(job, text_from(side->text, side->middle));
}

void count_sides(struct job *job, struct side *old, struct side *new)
{
    job_fork_join(job, count_side, old, new,
                  job_wants_thread(job, min_size(old->text.size, new->text.size)));
}

size_t skip_lines(struct job *job, struct text text, size_t at, size_t lines)
{
    while (lines > 0 && at < text.size) {
        struct text chunk = slice(text, at, min_size(at + CHUNK_BYTES, text.size));
        size_t size = job->kernels->skip_newlines(chunk, &lines);

        at += size;
        job_tick(job, 1 + size / BYTES_PER_TICK);
    }
    return at;
}
