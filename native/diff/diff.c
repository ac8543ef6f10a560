/* The order of work: each stage is cheaper than the next, and often makes it needless. */
#include "stages.h"

/* How far git looks for a NUL. */
#define BINARY_PROBE_BYTES 8000

void diff_start(const char *seed)
{
    seed_hash(seed);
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

/* The first lines of the two sides are known to differ. */
static struct script search(struct job *job, struct side old, struct side new)
{
    enum diff_search forced = job->request->search;
    struct script script = {0};

    if (old.lines == 0 || new.lines == 0 || (old.lines == 1 && new.lines == 1)) {
        if (job->wants_patch) {
            script.changes = job_take(job, 1, sizeof *script.changes);
            add_change(&script, (struct change){0, old.text.size, 0, new.text.size});
        }
        return script;
    }
    if ((forced == SEARCH_ANY || forced == SEARCH_WU) && search_bytes(job, old, new, &script)) {
        return script;
    }
    return search_ids(job, old, new);
}

static bool same_bytes(struct job *job, struct text old, struct text new)
{
    return old.size == new.size && common_suffix(job, old, new) == old.size;
}

static struct side side_of(struct job *job, struct text text, size_t without_last)
{
    text.size -= without_last;
    return (struct side){text, count_lines(job, text)};
}

void compare(struct job *job, struct text old, struct text new)
{
    struct diff_result *result = job->result;

    if (job->request->text_only && (diff_is_binary(old) || diff_is_binary(new))) {
        result->same_bytes = same_bytes(job, old, new);
        result->is_binary = true;
        return;
    }
    struct run prefix = common_prefix(job, old, new);
    struct text old_rest = text_from(old, prefix.a_size), new_rest = text_from(new, prefix.b_size);

    if (old_rest.size == 0 && new_rest.size == 0) {
        result->same_bytes = job->wants_patch || same_bytes(job, old, new);
        return;
    }
    size_t suffix = common_suffix(job, old_rest, new_rest);
    struct side old_side = side_of(job, old_rest, suffix),
                new_side = side_of(job, new_rest, suffix);
    struct script script = search(job, old_side, new_side);

    result->removed = old_side.lines - script.common_lines;
    result->added = new_side.lines - script.common_lines;
    if (job->wants_patch) {
        join_changes(job, &script, old_side.text, new_side.text);
        for (struct change *at = script.changes; at < script.changes + script.count; at++) {
            *at = (struct change){at->old_start + prefix.a_size, at->old_end + prefix.a_size,
                                  at->new_start + prefix.b_size, at->new_end + prefix.b_size};
        }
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
