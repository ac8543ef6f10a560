/* Set aside the lines that need no search, and choose a search for the rest. */
#include "grid.h"

/* With more matching pairs than this for each line, visiting them all loses to the banded search.
   A few hundred blank lines or braces are enough. */
#define SPARSE_PAIRS_PER_LINE 2

/* Another round is worth its passes if it settles one row in this many. That keeps them linear. */
#define ROWS_PER_SETTLED 8

/* In `renamed`, until a column of the box has the id too. */
#define ONLY_IN_ROWS UINT32_MAX

/* Copies parts of a pair down to its start. */
struct narrowing {
    struct pair *pair;
    size_t rows, columns; /* how many are kept so far */
    uint32_t *renamed;    /* by former id: the new one plus one */
};

/* Every line is written and only some are counted, which needs no branch. */
static inline void move_line(struct sequence side, size_t from, size_t to, uint32_t id)
{
    side.ids[to] = id;
    if (side.lines) {
        side.lines[to] = side.lines[from];
    }
}

/* Keep the lines that both sides of the box have, under ids that no other box uses. Names up to
   `stale` were given in earlier boxes. */
static void keep_shared(struct job *job, struct narrowing *narrowing, struct box box)
{
    const struct pair pair = *narrowing->pair;
    uint32_t *renamed = narrowing->renamed;
    uint32_t rows = narrowing->rows, columns = narrowing->columns, stale = columns;

    for (size_t row = box.row; row < box.row_end; row++) {
        renamed[pair.rows.ids[row]] = ONLY_IN_ROWS;
        job_pace(job, row);
    }
    for (size_t column = box.column; column < box.column_end; column++) {
        uint32_t *entry = &renamed[pair.columns.ids[column]], known = *entry;
        uint32_t name = *entry = known < columns + 1 ? known : columns + 1;

        move_line(pair.columns, column, columns, name - 1);
        pair.is_repeated[known > stale ? name - 1 : columns] = known != ONLY_IN_ROWS;
        columns += known > stale;
        job_pace(job, column);
    }
    for (size_t row = box.row; row < box.row_end; row++) {
        uint32_t *entry = &renamed[pair.rows.ids[row]];
        uint32_t name = *entry = *entry == ONLY_IN_ROWS ? 0 : *entry;

        move_line(pair.rows, row, rows, name - 1);
        rows += name > 0;
        job_pace(job, row);
    }
    narrowing->rows = rows;
    narrowing->columns = columns;
}

/* Leave only what lies in the box between the stretches of a path, as one smaller pair. A line
   that was common is often unshared or an anchor there. */
static void narrow(struct job *job, struct pair *pair, struct box box, struct path path)
{
    struct narrowing narrowing = {
        pair, .renamed = job_take_zeroed(job, pair->id_count, sizeof *narrowing.renamed)};

    for (size_t at = 0; at < path.count; at++) {
        struct stretch next = path.stretches[at];

        keep_shared(job, &narrowing, (struct box){box.row, next.row, box.column, next.column});
        box.row = next.row + next.length;
        box.column = next.column + next.length;
    }
    keep_shared(job, &narrowing, box);
    pair->rows.count = narrowing.rows;
    pair->id_count = pair->columns.count = narrowing.columns;
}

static void mark_matched(struct sequence side, size_t start, size_t count)
{
    for (size_t at = start; side.lines && at < start + count; at++) {
        side.is_matched[side.lines[at]] = true;
    }
}

static size_t settle(const struct pair *pair, struct stretch stretch)
{
    mark_matched(pair->rows, stretch.row, stretch.length);
    mark_matched(pair->columns, stretch.column, stretch.length);
    return stretch.length;
}

static struct sequence part_of(struct sequence side, size_t start, size_t end)
{
    return (struct sequence){side.ids + start, end - start, side.lines ? side.lines + start : NULL,
                             side.is_matched};
}

static size_t search_grid(struct job *job, struct grid grid, size_t known, uint32_t *partners)
{
    uint64_t pairs = 0, lines = (uint64_t)grid.rows.count + grid.columns.count;
    enum diff_search forced = job->request->search;

    for (size_t row = 0; row < grid.rows.count; row++) {
        pairs += occurrences(&grid, grid.rows.ids[row]);
        job_pace(job, row);
    }
    bool is_sparse =
        forced > SEARCH_ANCHORS ? forced == SEARCH_SPARSE : pairs <= SPARSE_PAIRS_PER_LINE * lines;

    if (is_sparse && pairs <= UINT32_MAX) {
        job->result->search = SEARCH_SPARSE;
        return search_sparse(job, &grid, pairs, partners);
    }
    return search_band(job, &grid, known, partners);
}

static size_t search_box(struct job *job, const struct pair *pair, struct box box, size_t known)
{
    struct sequence a = part_of(pair->rows, box.row, box.row_end);
    struct sequence b = part_of(pair->columns, box.column, box.column_end);

    /* The band is as wide as the rows left alone, and the shorter side leaves fewer. */
    struct sequence rows = a.count <= b.count ? a : b, columns = a.count <= b.count ? b : a;
    uint32_t *partners = rows.lines ? job_take(job, rows.count, sizeof *partners) : NULL;

    if (partners) {
        memset(partners, 0xFF, rows.count * sizeof *partners);
    }
    size_t common = search_grid(job, grid_new(job, rows, columns, pair->id_count), known, partners);

    for (size_t row = 0; partners && row < rows.count; row++) {
        if (partners[row] != NO_PARTNER) {
            mark_matched(rows, row, 1);
            mark_matched(columns, partners[row], 1);
        }
    }
    return common;
}

/* Dropping lines often leaves the ends equal again. */
static size_t trim(const struct pair *pair, struct box *box)
{
    size_t head = box->row = box->column = matches_at_start(pair, *box);
    size_t tail = matches_at_end(pair, *box);

    box->row_end -= tail;
    box->column_end -= tail;
    return settle(pair, (struct stretch){0, 0, head}) +
           settle(pair, (struct stretch){box->row_end, box->column_end, tail});
}

size_t align(struct job *job, struct sequence rows, struct sequence columns, size_t id_count)
{
    struct pair pair = {rows, columns, id_count, job_take(job, columns.count, sizeof(bool))};
    struct arena mark = job->arena;
    struct box box = {0, rows.count, 0, columns.count};
    struct path path = {0};
    size_t common = 0;

    for (;;) {
        narrow(job, &pair, box, path);
        arena_rewind(&job->arena, mark);
        box = (struct box){0, pair.rows.count, 0, pair.columns.count};
        common += trim(&pair, &box);
        if (box.row == box.row_end || box.column == box.column_end) {
            return common;
        }
        path = anchored_path(job, &pair, box);
        size_t known = path.matches;

        keep_settled(job, &pair, box, &path);
        if (path.matches <= (box.row_end - box.row) / ROWS_PER_SETTLED ||
            job->request->search > SEARCH_ANCHORS) {
            arena_rewind(&job->arena, mark);
            return common + search_box(job, &pair, box, known);
        }
        job->result->search = SEARCH_ANCHORS;
        for (size_t at = 0; at < path.count; at++) {
            common += settle(&pair, path.stretches[at]);
        }
    }
}
