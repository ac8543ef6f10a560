/* From text to line ids, and from the lines that matched back to changes in the text. */
#include "grid.h"
#include "stages.h"

/* Goes forward through one side's lines. */
struct cursor {
    const uint32_t *bounds;
    const bool *is_matched;
    size_t line, lines;
};

static struct cursor cursor_on(struct job *job, struct side side, const bool *is_matched)
{
    uint32_t *bounds = job_take(job, side.lines + 1 + LINE_ENDS_SPILL, sizeof *bounds);

    bounds[0] = 0;
    find_bounds(job, side.text, bounds, side.lines);
    return (struct cursor){bounds, is_matched, 0, side.lines};
}

/* Move to the next line that matched, or to the end, and return where that is in the text. */
static uint32_t pass_changed(struct cursor *cursor)
{
    while (cursor->line < cursor->lines && !cursor->is_matched[cursor->line]) {
        cursor->line++;
    }
    return cursor->bounds[cursor->line];
}

static void list_changes(struct job *job, struct cursor old, struct cursor new,
                         struct script *script)
{
    size_t common = old.lines - script->removed;

    script->changes = job_take(job, min_size(common, script->added + script->removed) + 1,
                               sizeof *script->changes);
    for (size_t match = 0; match <= common; match++, old.line++, new.line++) {
        if (match == common || !old.is_matched[old.line] || !new.is_matched[new.line]) {
            uint32_t old_start = old.bounds[old.line], new_start = new.bounds[new.line];

            add_change(script, (struct change){old_start, pass_changed(&old), new_start,
                                               pass_changed(&new)});
        }
        job_pace(job, match);
    }
}

static void remember_lines(struct job *job, struct sequence *side)
{
    side->lines = job_take(job, side->count, sizeof *side->lines);
    for (size_t line = 0; line < side->count; line++) {
        side->lines[line] = line;
    }
    job_spend(job, side->count);
}

struct script search_ids(struct job *job, struct side old, struct side new)
{
    struct sequence a = {.count = old.lines}, b = {.count = new.lines};

    if (job->wants_patch) {
        a.is_matched = job_take_zeroed(job, a.count, sizeof *a.is_matched);
        b.is_matched = job_take_zeroed(job, b.count, sizeof *b.is_matched);
    }
    struct arena mark = job->arena;

    a.ids = job_take(job, a.count, sizeof *a.ids);
    b.ids = job_take(job, b.count, sizeof *b.ids);
    size_t id_count = intern(job, old, new, a.ids, b.ids) + 1;

    if (job->wants_patch) {
        remember_lines(job, &a);
        remember_lines(job, &b);
    }
    /* The shorter side has fewer lines left alone, and so less for its anchors to pay off. */
    size_t common = a.count <= b.count ? align(job, a, b, id_count) : align(job, b, a, id_count);
    struct script script = {.added = new.lines - common, .removed = old.lines - common};

    arena_rewind(&job->arena, mark);
    if (job->wants_patch) {
        list_changes(job, cursor_on(job, old, a.is_matched), cursor_on(job, new, b.is_matched),
                     &script);
    }
    return script;
}
