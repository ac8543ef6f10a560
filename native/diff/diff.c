/* The order of work: each stage is cheaper than the next, and often makes it needless. */
#include "stages.h"

/* How far git looks for a NUL. */
#define BINARY_PROBE_BYTES 8000

uint64_t hash_secret[DIFF_SEED_BYTES / 8];

void diff_start(const char *seed)
{
    memcpy(hash_secret, seed, sizeof hash_secret);
    choose_kernels();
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
        script.changes = job_take(job, 1, sizeof *script.changes);
        add_change(&script, (struct change){0, old.text.size, 0, new.text.size});
    }
    return script;
}

/* Counting lines is a whole pass, and saves `search_bytes` about the square of the difference. */
static bool is_counting_needless(struct text old, struct text new)
{
    uint64_t difference = max_size(old.size, new.size) - min_size(old.size, new.size);

    return difference * difference <= (uint64_t)old.size + new.size;
}

/* The first lines of the two texts are known to differ. */
static struct script search(struct job *job, struct text old_text, struct text new_text)
{
    bool may_search_bytes = job->request->search == SEARCH_ANY || job->request->search == SEARCH_WU;
    bool is_uncounted = is_counting_needless(old_text, new_text);
    struct side old = {.text = old_text}, new = {.text = new_text};
    struct script script = {0};

    if (may_search_bytes && is_uncounted && search_bytes(job, old_text, new_text, 0, &script)) {
        return script;
    }
    measure_sides(job, &old, &new);
    if (old.lines == 0 || new.lines == 0) {
        return replace_all(job, old, new);
    }
    if (may_search_bytes && !is_uncounted &&
        search_bytes(job, old_text, new_text, (ptrdiff_t)new.lines - old.lines, &script)) {
        return script;
    }
    return search_ids(job, old, new);
}

/* Whether the first line is all that can differ, judging by what lies between the common ends. */
static bool has_one_changed_line(const struct job *job, struct text text, struct ends ends)
{
    struct text changed =
        slice(text, min_size(ends.head.partial, text.size - ends.tail), text.size - ends.tail);

    return text.size > 0 && job->kernels->line_end(changed, 0) == changed.size &&
           (changed.size == 0 || !starts_line(changed, changed.size));
}

/* `old` and `new` start after the common head. */
static struct script search_between(struct job *job, struct text old, struct text new,
                                    struct ends ends)
{
    /* The commonest edit. In a minified file, the line can be too long to scan twice. */
    bool is_one_line = has_one_changed_line(job, old, ends) && has_one_changed_line(job, new, ends);
    size_t tail = ends.tail;

    if (is_one_line && !job->wants_patch) {
        return (struct script){.added = 1, .removed = 1};
    }
    if (is_one_line || !starts_line(old, old.size - tail) || !starts_line(new, new.size - tail)) {
        /* A half-matched line is a changed line, so hand it back to the search. */
        tail = old.size - job->kernels->line_end(old, old.size - tail);
    }
    old.size -= tail;
    new.size -= tail;
    if (is_one_line) {
        return replace_all(job, (struct side){old, .lines = 1}, (struct side){new, .lines = 1});
    }
    return search(job, old, new);
}

void compare(struct job *job, struct text old, struct text new)
{
    struct diff_result *result = job->result;

    if (job->request->text_only && (diff_is_binary(old) || diff_is_binary(new))) {
        result->same_bytes = old.size == new.size && common_tail(job, old, new) == old.size;
        result->is_binary = true;
        return;
    }
    struct ends ends = common_ends(job, old, new);
    size_t old_head = ends.head.a_size, new_head = ends.head.b_size;

    if (old_head == old.size && new_head == new.size) {
        result->same_bytes = ends.are_same_bytes;
        return;
    }
    struct script script =
        search_between(job, text_from(old, old_head), text_from(new, new_head), ends);

    result->added = script.added;
    result->removed = script.removed;
    if (job->wants_patch) {
        for (struct change *at = script.changes; at < script.changes + script.count; at++) {
            *at = (struct change){at->old_start + old_head, at->old_end + old_head,
                                  at->new_start + new_head, at->new_end + new_head};
        }
        join_changes(job, &script, old, new);
        write_patch(job, old, new, &script);
    }
}

static void compare_texts(struct job *job, void *argument)
{
    struct text *texts = argument;

    for (int side = 0; side < 2; side++) {
        if (texts[side].size > min_size(job->request->max_bytes, DIFF_MAX_BYTES)) {
            job->result->culprit = side;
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
