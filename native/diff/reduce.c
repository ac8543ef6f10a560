/* Turn lines into ids, set aside those that need no search, and choose a search for the rest. */
#include "grid.h"
#include "stages.h"

/* With more matching pairs than this for each line, visiting them all loses to the banded search.
   A few hundred blank lines or braces are enough. */
#define SPARSE_PAIRS_PER_LINE 2

/* The lines of one side that the other side has too. */
struct shared {
    struct sequence sequence;
    bool *is_kept; /* for each line of the side, and only for a patch */
};

static void keep_shared(struct job *job, struct shared *side, const bool *is_shared)
{
    uint32_t *ids = side->sequence.ids;
    bool *is_kept = side->is_kept;
    size_t count = side->sequence.count, kept = 0;

    /* Every id is written and only some are counted, which needs no branch. */
    for (size_t line = 0; line < count; line++) {
        uint32_t id = ids[kept] = ids[line];

        kept += is_shared[id];
        if (is_kept) {
            is_kept[line] = is_shared[id];
        }
        job_pace(job, line);
    }
    side->sequence.count = kept;
}

static void drop_unshared(struct job *job, struct shared *old, struct shared *new, size_t id_count)
{
    struct arena mark = job->arena;
    bool *is_shared = job_take_zeroed(job, id_count + 1, sizeof *is_shared);

    for (size_t line = 0; line < new->sequence.count; line++) {
        is_shared[new->sequence.ids[line]] = true;
        job_pace(job, line);
    }
    is_shared[id_count] = false;
    keep_shared(job, old, is_shared);
    keep_shared(job, new, is_shared);
    arena_rewind(&job->arena, mark);
}

static size_t search_grid(struct job *job, struct grid grid, uint32_t *partners)
{
    uint64_t pairs = 0, lines = (uint64_t)grid.rows.count + grid.columns.count;
    enum diff_search forced = job->request->search;

    for (size_t row = 0; row < grid.rows.count; row++) {
        pairs += occurrences(&grid, grid.rows.ids[row]);
        job_pace(job, row);
    }
    bool is_sparse = forced ? forced == SEARCH_SPARSE : pairs <= SPARSE_PAIRS_PER_LINE * lines;

    if (is_sparse && pairs <= UINT32_MAX) {
        job->result->search = SEARCH_SPARSE;
        return search_sparse(job, &grid, pairs, partners);
    }
    return search_band(job, &grid, partners);
}

/* Dropping lines often leaves the ends equal again, so trim them before any search. */
static size_t align(struct job *job, struct sequence rows, struct sequence columns, size_t id_count,
                    uint32_t *partners)
{
    size_t head = 0, tail = 0, middle = 0;

    while (head < rows.count && rows.ids[head] == columns.ids[head]) {
        head++;
    }
    while (head + tail < rows.count &&
           rows.ids[rows.count - 1 - tail] == columns.ids[columns.count - 1 - tail]) {
        tail++;
    }
    struct sequence inner_rows = {rows.ids + head, rows.count - head - tail};
    struct sequence inner_columns = {columns.ids + head, columns.count - head - tail};

    if (inner_rows.count > 0) {
        struct arena mark = job->arena;

        middle = search_grid(job, grid_new(job, inner_rows, inner_columns, id_count),
                             partners ? partners + head : NULL);
        arena_rewind(&job->arena, mark);
    }
    for (size_t row = 0; partners && row < rows.count; row++) {
        if (row < head) {
            partners[row] = row;
        } else if (row >= rows.count - tail) {
            partners[row] = row + columns.count - rows.count;
        } else if (partners[row] != NO_PARTNER) {
            partners[row] += head;
        }
    }
    return head + middle + tail;
}

/* Which old line stays as which new line. */
struct pairing {
    const struct shared *old, *new;
    bool rows_are_old;
    uint32_t *partners;
};

/* Goes forward through one side's lines. `line` is the first that has not been passed. */
struct cursor {
    const uint32_t *bounds;
    const bool *is_kept;
    size_t line, kept_passed;
};

static struct cursor cursor_on(struct job *job, struct side side, const struct shared *shared)
{
    uint32_t *bounds = job_take(job, side.lines + 1 + LINE_ENDS_SPILL, sizeof *bounds);

    bounds[0] = 0;
    find_bounds(job, side.text, bounds, side.lines);
    return (struct cursor){bounds, shared->is_kept, 0, 0};
}

/* Pass the kept line with this number, and return its bounds. */
static inline const uint32_t *pass_kept(struct cursor *cursor, size_t number)
{
    while (cursor->kept_passed <= number) {
        cursor->kept_passed += cursor->is_kept[cursor->line++];
    }
    return cursor->bounds + cursor->line - 1;
}

static void list_changes(struct job *job, struct side old, struct side new, struct pairing pairing,
                         struct script *script)
{
    struct cursor in_old = cursor_on(job, old, pairing.old),
                  in_new = cursor_on(job, new, pairing.new);
    size_t rows = (pairing.rows_are_old ? pairing.old : pairing.new)->sequence.count;
    size_t most = old.lines - script->removed + 1;
    uint32_t old_at = 0, new_at = 0;

    script->changes = job_take(job, most, sizeof *script->changes);
    for (size_t row = 0; row < rows; row++) {
        size_t column = pairing.partners[row];

        job_pace(job, row);
        if (column == NO_PARTNER) {
            continue;
        }
        const uint32_t *old_line = pass_kept(&in_old, pairing.rows_are_old ? row : column);
        const uint32_t *new_line = pass_kept(&in_new, pairing.rows_are_old ? column : row);

        add_change(script, (struct change){old_at, old_line[0], new_at, new_line[0]});
        old_at = old_line[1];
        new_at = new_line[1];
    }
    add_change(script, (struct change){old_at, old.text.size, new_at, new.text.size});
}

static struct shared every_line(struct job *job, struct side side)
{
    uint32_t *ids = job_take(job, side.lines, sizeof *ids);
    bool *is_kept = job->wants_patch ? job_take(job, side.lines, sizeof *is_kept) : NULL;

    return (struct shared){{ids, side.lines}, is_kept};
}

struct script search_ids(struct job *job, struct side old, struct side new)
{
    struct shared old_shared = every_line(job, old), new_shared = every_line(job, new);
    size_t id_count = intern(job, old, new, old_shared.sequence.ids, new_shared.sequence.ids);

    drop_unshared(job, &old_shared, &new_shared, id_count);

    /* The band is as wide as the rows left alone, and the shorter side leaves fewer. */
    bool rows_are_old = old_shared.sequence.count <= new_shared.sequence.count;
    struct sequence rows = (rows_are_old ? old_shared : new_shared).sequence;
    struct sequence columns = (rows_are_old ? new_shared : old_shared).sequence;
    struct pairing pairing = {&old_shared, &new_shared, rows_are_old, NULL};

    if (job->wants_patch) {
        pairing.partners = job_take(job, rows.count, sizeof *pairing.partners);
        memset(pairing.partners, 0xFF, rows.count * sizeof *pairing.partners);
    }
    size_t common = align(job, rows, columns, id_count, pairing.partners);
    struct script script = {.added = new.lines - common, .removed = old.lines - common};

    if (job->wants_patch) {
        list_changes(job, old, new, pairing, &script);
    }
    return script;
}
