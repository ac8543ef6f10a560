/* The diff of two buffers, by stages. Each is cheaper than the next, and often the last needed. */
#include "stages.h"

/* How far git looks for a NUL. */
#define BINARY_PROBE_BYTES 8000

uint64_t hash_secret[DIFF_SEED_BYTES / 8];

void diff_init(const char *seed)
{
    memcpy(hash_secret, seed, sizeof hash_secret);
    select_kernels();
}

size_t diff_count_lines(struct text text)
{
    return text.size ? 1 + diff_kernels(0)->count_newlines(slice(text, 0, text.size - 1)) : 0;
}

bool diff_is_binary(struct text text)
{
    return text.size > 0 && memchr(text.data, 0, min_size(text.size, BINARY_PROBE_BYTES));
}

static struct script replace_all(struct job *job, struct side old, struct side new)
{
    struct script script = {.added = new.lines, .removed = old.lines};

    if (job->wants_patch) {
        script.changes = job_alloc(job, 1, sizeof *script.changes);
        add_change(&script,
                   (struct change){0, old.text.size, 0, new.text.size, 0, old.lines, new.lines});
    }
    return script;
}

/* Counting lines costs a whole pass, and saves `wu_diff` about the square of the difference. */
static bool can_skip_counting(struct text old, struct text new)
{
    uint64_t difference = max_size(old.size, new.size) - min_size(old.size, new.size);

    return difference * difference <= (uint64_t)old.size + new.size;
}

/* The first lines of the two texts are known to differ. */
static struct script run_searches(struct job *job, struct text old_text, struct text new_text)
{
    bool may_use_wu = job->request->search == SEARCH_ANY || job->request->search == SEARCH_WU;
    bool skips_count = can_skip_counting(old_text, new_text);
    struct side old = {.text = old_text}, new = {.text = new_text};
    struct script script = {0};

    if (may_use_wu && skips_count && wu_diff(job, old_text, new_text, 0, &script)) {
        return script;
    }
    count_sides(job, &old, &new);
    if (old.lines == 0 || new.lines == 0) {
        return replace_all(job, old, new);
    }
    if (may_use_wu && !skips_count &&
        wu_diff(job, old_text, new_text, (ptrdiff_t)new.lines - old.lines, &script)) {
        return script;
    }
    return diff_interned(job, old, new);
}

/* Whether only the first line can differ, given the common prefix and suffix. */
static bool has_one_changed_line(const struct job *job, struct text text, struct ends ends)
{
    struct text changed = slice(text, min_size(ends.prefix.partial, text.size - ends.suffix),
                                text.size - ends.suffix);

    return text.size > 0 && job->kernels->line_end(changed, 0) == changed.size &&
           (changed.size == 0 || !starts_line(changed, changed.size));
}

/* `old` and `new` start after the common prefix. */
static struct script diff_trimmed(struct job *job, struct text old, struct text new,
                                  struct ends ends)
{
    /* The commonest edit. In a minified file, that one line can be too long to scan twice. */
    bool is_one_line = has_one_changed_line(job, old, ends) && has_one_changed_line(job, new, ends);
    size_t suffix = ends.suffix;

    if (is_one_line && !job->wants_patch) {
        return (struct script){.added = 1, .removed = 1};
    }
    if (is_one_line || !starts_line(old, old.size - suffix) ||
        !starts_line(new, new.size - suffix)) {
        /* The suffix starts inside a changed line, so shorten it to whole lines. */
        suffix = old.size - job->kernels->line_end(old, old.size - suffix);
    }
    old.size -= suffix;
    new.size -= suffix;
    if (is_one_line) {
        return replace_all(job, (struct side){old, .lines = 1}, (struct side){new, .lines = 1});
    }
    return run_searches(job, old, new);
}

void compare(struct job *job, struct text old, struct text new)
{
    struct diff_result *result = job->result;

    result->is_binary = job->request->text_only && (diff_is_binary(old) || diff_is_binary(new));
    if (result->is_binary || job->request->bytes_only) {
        result->same_bytes = old.size == new.size && common_suffix(job, old, new) == old.size;
        return;
    }
    struct ends ends = trim_ends(job, old, new);
    size_t old_skip = ends.prefix.a_size, new_skip = ends.prefix.b_size;

    if (old_skip == old.size && new_skip == new.size) {
        result->same_bytes = ends.are_same_bytes;
        return;
    }
    struct script script =
        diff_trimmed(job, text_from(old, old_skip), text_from(new, new_skip), ends);

    result->added = script.added;
    result->removed = script.removed;
    if (job->wants_patch) {
        for (struct change *at = script.changes; at < script.changes + script.count; at++) {
            at->old_start += old_skip;
            at->old_end += old_skip;
            at->new_start += new_skip;
            at->new_end += new_skip;
            at->old_line += ends.prefix.lines;
        }
        compact_changes(job, &script, old, new);
        emit_patch(job, old, new, &script);
    }
}

static void compare_texts(struct job *job, void *argument)
{
    struct text *texts = argument;

    for (int side = 0; side < 2; side++) {
        if (texts[side].size > min_size(job->request->max_bytes, DIFF_MAX_BYTES)) {
            job->result->failed_side = side;
            job_fail(job, DIFF_TOO_LARGE);
        }
        if (texts[side].size == 0) {
            texts[side].data = "";
        }
    }
    compare(job, texts[0], texts[1]);
}

enum diff_status diff_texts(const struct diff_request *request, struct text old, struct text new,
                            struct diff_result *result)
{
    struct job job = job_new(request, result);
    enum diff_status status = job_try(&job, compare_texts, (struct text[]){old, new});

    arena_rewind(&job.arena, (struct arena){0});
    return status;
}
