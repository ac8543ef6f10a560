/* From an edit script to a unified diff: merges adjacent changes, groups them into hunks, and
   writes those. A first pass only measures the patch, so that it is never copied. */
#include "stages.h"

/* Changes further apart than this are not worth merging, and the bound keeps the pass linear. */
#define MAX_MERGE_BYTES 4096

/* Fresh memory for a large patch can cost more than the rest of the diff. This much stays in cache.
 */
#define PIECE_BYTES ((size_t)128 << 10)

/* Text is copied this much at a time. With its markers it may be twice as long. */
#define COPY_BYTES (PIECE_BYTES / 8)

static const char NO_NEWLINE_MARKER[] = "\n\\ No newline at end of file\n";

/* Changes that are close enough to share their context, with that context. */
struct hunk {
    const struct change *first, *last;
    uint32_t old_start, old_end;
    uint32_t lines_before, lines_after; /* of context */
};

struct writer {
    struct job *job;
    struct text old, new;
    char *patch; /* NULL while measuring */
    size_t size, capacity;
    bool is_in_pieces;
    uint32_t growth; /* lines added less lines removed so far, modulo 2^32 */
};

void add_change(struct script *script, struct change change)
{
    if (change.old_start < change.old_end || change.new_start < change.new_end) {
        script->changes[script->count++] = change;
    }
}

static inline uint32_t lines_between(const struct change *first, const struct change *second)
{
    return second->old_line - first->old_line - first->removed;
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
    } else if (repeats(old, first->old_start, first->old_end, common) &&
               repeats(new, first->new_start, first->new_end, common)) {
        first->old_start += common;
        first->new_start += common;
        first->old_end = second.old_end;
        first->new_end = second.new_end;
        first->old_line += lines_between(first, &second);
    } else {
        return false;
    }
    first->removed += second.removed;
    first->added += second.added;
    return true;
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

/* Make room, which there always is for a patch that is held whole, unless its input has changed. A
   piece is checked after it was copied, so none goes out that is wrong. */
static void flush(struct writer *writer)
{
    struct job *job = writer->job;

    if (!writer->is_in_pieces || !job->are_unchanged(job->inputs)) {
        job_fail(job, DIFF_INPUT_CHANGED);
    }
    job->result->is_in_pieces = true;
    if (!job->request->take_piece(job->request->context, writer->size)) {
        job_fail(job, DIFF_CANCELLED);
    }
    writer->size = 0;
}

static inline void emit(struct writer *writer, const char *bytes, size_t size)
{
    if (writer->patch) {
        for (size_t room; size > (room = writer->capacity - writer->size);
             bytes += room, size -= room) {
            memcpy(writer->patch + writer->size, bytes, room);
            writer->size += room;
            flush(writer);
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

/* Everything but the first marker and the last byte, after which no line starts. */
static inline void copy_lines(struct writer *writer, char marker, struct text text, size_t size)
{
    for (size_t at = 0; at < size; at += COPY_BYTES) {
        size_t chunk = min_size(COPY_BYTES, size - at);

        if (writer->is_in_pieces && writer->capacity - writer->size < 2 * chunk) {
            flush(writer);
        }
        char *end = writer->job->kernels->copy_marked(writer->patch + writer->size,
                                                      writer->patch + writer->capacity,
                                                      text_from(text, at), chunk, marker);

        if (!end) {
            job_fail(writer->job, DIFF_INPUT_CHANGED);
        }
        writer->size = end - writer->patch;
        job_tick(writer->job, 1 + chunk / BYTES_PER_TICK);
    }
}

static inline void emit_lines(struct writer *writer, char marker, struct text text, size_t start,
                              size_t end, size_t lines)
{
    if (start >= end) {
        return;
    }
    if (writer->patch) {
        emit(writer, &marker, 1);
        copy_lines(writer, marker, text_from(text, start), end - 1 - start);
        emit(writer, text.data + end - 1, 1);
    } else {
        writer->size += min_size(lines, end - start) + end - start;
    }
    if (end == text.size && !starts_line(text, end)) {
        emit(writer, NO_NEWLINE_MARKER, sizeof NO_NEWLINE_MARKER - 1);
    }
}

static void emit_hunk_header(struct writer *writer, const struct hunk *hunk)
{
    uint32_t line = hunk->first->old_line - hunk->lines_before, growth = 0;
    uint32_t lines = hunk->last->old_line + hunk->last->removed + hunk->lines_after - line;

    for (const struct change *change = hunk->first; change <= hunk->last; change++) {
        growth += change->added - change->removed;
    }
    emit_range(writer, "@@ -", line, lines);
    emit_range(writer, " +", line + writer->growth, lines + growth);
    emit(writer, " @@\n", 4);
    writer->growth += growth;
}

static void emit_hunk(struct writer *writer, const struct hunk *hunk)
{
    struct text old = writer->old, new = writer->new;
    size_t at = hunk->old_start;

    emit_hunk_header(writer, hunk);
    for (const struct change *change = hunk->first; change <= hunk->last; change++) {
        size_t kept =
            change == hunk->first ? hunk->lines_before : lines_between(change - 1, change);

        emit_lines(writer, ' ', old, at, change->old_start, kept);
        emit_lines(writer, '-', old, change->old_start, change->old_end, change->removed);
        emit_lines(writer, '+', new, change->new_start, change->new_end, change->added);
        at = change->old_end;
    }
    emit_lines(writer, ' ', old, at, hunk->old_end, hunk->lines_after);
}

/* The hunk that starts with `first`. */
static struct hunk next_hunk(struct job *job, struct text old, const struct change *first,
                             const struct change *end)
{
    uint64_t context = min_size(job->request->context_lines, DIFF_MAX_BYTES);
    struct hunk hunk = {.first = first, .last = first, .old_start = first->old_start};

    while (hunk.last + 1 < end && lines_between(hunk.last, hunk.last + 1) <= 2 * context) {
        hunk.last++;
    }
    for (; hunk.lines_before < context && hunk.old_start > 0; hunk.lines_before++) {
        hunk.old_start = job->kernels->line_start(old, hunk.old_start - 1);
        job_tick_line(job, hunk.lines_before);
    }
    hunk.old_end = skip_lines(job, old, hunk.last->old_end, context);
    hunk.lines_after =
        hunk.old_end < old.size ? context : count_lines(job, text_from(old, hunk.last->old_end));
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
        hunk = hunks[count++] = next_hunk(job, old, first, end);
    }
    emit_hunks(&writer, hunks, count);

    writer.is_in_pieces = job->are_unchanged && writer.size > PIECE_BYTES;
    writer.capacity = writer.is_in_pieces ? PIECE_BYTES : writer.size;
    writer.size = writer.growth = 0;
    writer.patch = job->request->alloc_patch(job->request->context, writer.capacity);
    if (!writer.patch) {
        job_fail(job, DIFF_CANCELLED);
    }
    emit_hunks(&writer, hunks, count);
    if (writer.is_in_pieces) {
        flush(&writer);
    } else if (writer.size != writer.capacity) {
        job_fail(job, DIFF_INPUT_CHANGED);
    }
}
