/* Write changes as unified hunks. A first pass only measures, so the patch is never copied. */
#include "stages.h"

#define CONTEXT_LINES 3

static const char NO_NEWLINE_NOTE[] = "\n\\ No newline at end of file\n";

/* Changes that are close enough to share their context, with that context. */
struct hunk {
    const struct change *first, *last;
    uint32_t old_start, old_end;
    uint32_t old_line, old_lines, new_line, new_lines;
};

struct writer {
    struct job *job;
    struct text old, new;
    char *patch; /* NULL while measuring */
    size_t size, capacity;
};

static inline void put(struct writer *writer, const char *bytes, size_t size)
{
    if (writer->patch) {
        if (size > writer->capacity - writer->size) {
            job_fail(writer->job, DIFF_UNSTABLE);
        }
        memcpy(writer->patch + writer->size, bytes, size);
    }
    writer->size += size;
}

static void put_number(struct writer *writer, const char *before, uint32_t number)
{
    char digits[10], *end = digits + sizeof digits, *start = end;

    do {
        *--start = '0' + number % 10;
        number /= 10;
    } while (number > 0);
    put(writer, before, strlen(before));
    put(writer, start, end - start);
}

/* An empty range is named by the line before it, and a length of one is left out. */
static void put_range(struct writer *writer, const char *before, uint32_t line, uint32_t lines)
{
    put_number(writer, before, line + (lines > 0));
    if (lines != 1) {
        put_number(writer, ",", lines);
    }
}

static void put_lines(struct writer *writer, char mark, struct text text, size_t start, size_t end)
{
    if (writer->patch) {
        for (size_t at = start, next; at < end; at = next) {
            next = min_size(end, writer->job->kernels->line_end(text, at));
            put(writer, &mark, 1);
            put(writer, text.data + at, next - at);
            job_spend(writer->job, next - at);
        }
    } else {
        writer->size += count_lines(writer->job, slice(text, start, end)) + end - start;
    }
    if (start < end && !starts_line(text, end)) {
        put(writer, NO_NEWLINE_NOTE, sizeof NO_NEWLINE_NOTE - 1);
    }
}

static void put_hunk(struct writer *writer, const struct hunk *hunk)
{
    size_t at = hunk->old_start;

    put_range(writer, "@@ -", hunk->old_line, hunk->old_lines);
    put_range(writer, " +", hunk->new_line, hunk->new_lines);
    put(writer, " @@\n", 4);
    for (const struct change *change = hunk->first; change <= hunk->last; change++) {
        put_lines(writer, ' ', writer->old, at, change->old_start);
        put_lines(writer, '-', writer->old, change->old_start, change->old_end);
        put_lines(writer, '+', writer->new, change->new_start, change->new_end);
        at = change->old_end;
    }
    put_lines(writer, ' ', writer->old, at, hunk->old_end);
}

static size_t context_before(struct text text, size_t at, size_t floor)
{
    for (int line = 0; line < CONTEXT_LINES && at > floor; line++) {
        do {
            at--;
        } while (at > floor && !starts_line(text, at));
    }
    return at;
}

static size_t context_after(const struct job *job, struct text text, size_t at)
{
    for (int line = 0; line < CONTEXT_LINES; line++) {
        at = job->kernels->line_end(text, at);
    }
    return at;
}

/* The hunk that starts with `first`. Line numbers carry on from the hunk before. */
static struct hunk next_hunk(const struct writer *writer, const struct hunk *before,
                             const struct change *first, const struct change *end)
{
    struct job *job = writer->job;
    struct text old = writer->old;
    struct hunk hunk = {.first = first, .last = first};

    hunk.old_start = context_before(old, first->old_start, before->old_end);
    for (;; hunk.last++) {
        const struct change *next = hunk.last + 1;

        hunk.old_end = context_after(job, old, hunk.last->old_end);
        job_spend(job, hunk.old_end - hunk.last->old_end);
        if (next == end || next->old_start > context_after(job, old, hunk.old_end)) {
            break;
        }
    }
    size_t skipped = count_lines(job, slice(old, before->old_end, hunk.old_start));
    size_t new_start =
        first->new_start - min_size(first->new_start, first->old_start - hunk.old_start);
    size_t new_end =
        min_size(writer->new.size, (size_t)hunk.last->new_end + hunk.old_end - hunk.last->old_end);

    hunk.old_line = before->old_line + before->old_lines + skipped;
    hunk.new_line = before->new_line + before->new_lines + skipped;
    hunk.old_lines = count_lines(job, slice(old, hunk.old_start, hunk.old_end));
    hunk.new_lines = count_lines(job, slice(writer->new, new_start, new_end));
    return hunk;
}

static void put_patch(struct writer *writer, const struct hunk *hunks, size_t count)
{
    struct text header = writer->job->request->header;

    if (header.size > 0) {
        put(writer, header.data, header.size);
    }
    for (size_t at = 0; at < count; at++) {
        put_hunk(writer, &hunks[at]);
    }
}

void write_patch(struct job *job, struct text old, struct text new, const struct script *script)
{
    const struct change *end = script->changes + script->count;
    struct hunk *hunks = job_take(job, script->count, sizeof *hunks), hunk = {0};
    struct writer writer = {.job = job, .old = old, .new = new};
    size_t count = 0;

    for (const struct change *first = script->changes; first < end; first = hunk.last + 1) {
        hunk = hunks[count++] = next_hunk(&writer, &hunk, first, end);
    }
    put_patch(&writer, hunks, count);

    writer.capacity = writer.size;
    writer.size = 0;
    writer.patch = job->request->reserve(job->request->context, writer.capacity);
    if (!writer.patch) {
        job_fail(job, DIFF_STOPPED);
    }
    put_patch(&writer, hunks, count);
    if (writer.size != writer.capacity) {
        job_fail(job, DIFF_UNSTABLE);
    }
}
