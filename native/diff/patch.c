/* From an edit script to a unified diff: merges adjacent changes, groups them into hunks, and
   writes those. A first pass only measures the patch, so that it is never copied. */
#include "stages.h"

/* Changes further apart than this are not worth merging, and the bound keeps the pass linear. */
#define MAX_MERGE_BYTES 4096

#define CONTEXT_LINES 3

static const char NO_NEWLINE_MARKER[] = "\n\\ No newline at end of file\n";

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

void add_change(struct script *script, struct change change)
{
    if (change.old_start < change.old_end || change.new_start < change.new_end) {
        script->changes[script->count++] = change;
    }
}

/* Whether the `size` bytes at `at` are whole lines, and the same as those at `copy`. */
static bool repeats(struct text text, size_t at, size_t copy, size_t size)
{
    return starts_line(text, at) && memcmp(text.data + at, text.data + copy, size) == 0;
}

/* Merge two changes if the common lines between them can equally be matched just before the first
   or just after the second. */
static bool try_merge(struct change *first, struct change second, struct text old, struct text new)
{
    size_t common = second.old_start - first->old_end;

    if (common > MAX_MERGE_BYTES || common != second.new_start - first->new_end) {
        return false;
    }
    if (repeats(old, second.old_end - common, first->old_end, common) &&
        repeats(new, second.new_end - common, first->new_end, common)) {
        first->old_end = second.old_end - common;
        first->new_end = second.new_end - common;
        return true;
    }
    if (repeats(old, first->old_start, first->old_end, common) &&
        repeats(new, first->new_start, first->new_end, common)) {
        *first = (struct change){first->old_start + common, second.old_end,
                                 first->new_start + common, second.new_end};
        return true;
    }
    return false;
}

/* Make the script easier to read and keep it minimal, like xdiff's change compaction. A search may
   well match a brace in the middle of an added function, not the one after it. */
void compact_changes(struct job *job, struct script *script, struct text old, struct text new)
{
    struct change *changes = script->changes;
    size_t count = 0;

    for (size_t at = 0; at < script->count; at++) {
        changes[count++] = changes[at];
        while (count > 1 && try_merge(&changes[count - 2], changes[count - 1], old, new)) {
            count--;
        }
        job_tick(job, MAX_MERGE_BYTES / BYTES_PER_TICK);
    }
    script->count = count;
}

static inline void emit(struct writer *writer, const char *bytes, size_t size)
{
    if (writer->patch) {
        if (size > writer->capacity - writer->size) {
            job_fail(writer->job, DIFF_INPUT_CHANGED);
        }
        memcpy(writer->patch + writer->size, bytes, size);
    }
    writer->size += size;
}

static void emit_number(struct writer *writer, const char *before, uint32_t number)
{
    char digits[10], *end = digits + sizeof digits, *start = end;

    do {
        *--start = '0' + number % 10;
        number /= 10;
    } while (number > 0);
    emit(writer, before, strlen(before));
    emit(writer, start, end - start);
}

/* In a hunk header, an empty range has the number of the line before it, and ",1" is left out. */
static void emit_range(struct writer *writer, const char *before, uint32_t line, uint32_t lines)
{
    emit_number(writer, before, line + (lines > 0));
    if (lines != 1) {
        emit_number(writer, ",", lines);
    }
}

static void emit_lines(struct writer *writer, char marker, struct text text, size_t start,
                       size_t end)
{
    if (writer->patch) {
        for (size_t at = start, next; at < end; at = next) {
            next = min_size(end, writer->job->kernels->line_end(text, at));
            emit(writer, &marker, 1);
            emit(writer, text.data + at, next - at);
            job_tick(writer->job, next - at);
        }
    } else {
        writer->size += count_lines(writer->job, slice(text, start, end)) + end - start;
    }
    if (start < end && !starts_line(text, end)) {
        emit(writer, NO_NEWLINE_MARKER, sizeof NO_NEWLINE_MARKER - 1);
    }
}

static void emit_hunk(struct writer *writer, const struct hunk *hunk)
{
    size_t at = hunk->old_start;

    emit_range(writer, "@@ -", hunk->old_line, hunk->old_lines);
    emit_range(writer, " +", hunk->new_line, hunk->new_lines);
    emit(writer, " @@\n", 4);
    for (const struct change *change = hunk->first; change <= hunk->last; change++) {
        emit_lines(writer, ' ', writer->old, at, change->old_start);
        emit_lines(writer, '-', writer->old, change->old_start, change->old_end);
        emit_lines(writer, '+', writer->new, change->new_start, change->new_end);
        at = change->old_end;
    }
    emit_lines(writer, ' ', writer->old, at, hunk->old_end);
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

/* The hunk that starts with `first`. Its line numbers are counted on from the hunk `before`. */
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
        job_tick(job, hunk.old_end - hunk.last->old_end);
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

static void emit_hunks(struct writer *writer, const struct hunk *hunks, size_t count)
{
    struct text header = writer->job->request->header;

    if (header.size > 0) {
        emit(writer, header.data, header.size);
    }
    for (size_t at = 0; at < count; at++) {
        emit_hunk(writer, &hunks[at]);
    }
}

void emit_patch(struct job *job, struct text old, struct text new, const struct script *script)
{
    const struct change *end = script->changes + script->count;
    struct hunk *hunks = job_alloc(job, script->count, sizeof *hunks), hunk = {0};
    struct writer writer = {.job = job, .old = old, .new = new};
    size_t count = 0;

    for (const struct change *first = script->changes; first < end; first = hunk.last + 1) {
        hunk = hunks[count++] = next_hunk(&writer, &hunk, first, end);
    }
    emit_hunks(&writer, hunks, count);

    writer.capacity = writer.size;
    writer.size = 0;
    writer.patch = job->request->alloc_patch(job->request->context, writer.capacity);
    if (!writer.patch) {
        job_fail(job, DIFF_CANCELLED);
    }
    emit_hunks(&writer, hunks, count);
    if (writer.size != writer.capacity) {
        job_fail(job, DIFF_INPUT_CHANGED);
    }
}
