/* Shrinks an LCS problem, then chooses a search for what is left. Each round discards the lines
   that only one side has, as xdiff and GNU diff do, trims equal ends, and removes the matches that
   anchors.c proves. Rounds go on only while they shrink the problem geometrically. */
#include "lcs.h"

/* With more matches than this for each line, Hunt-Szymanski loses to the bit-parallel search. A few
   hundred blank lines or braces are enough. */
#define SPARSE_PAIRS_PER_LINE 2

/* Another round pays if it removes one row in this many, which keeps the total cost linear. */
#define ROWS_PER_PROVEN_MATCH 8

/* The longer side gives the rows if its runs cut the estimated work by this factor. */
#define TRANSPOSE_GAIN 2

/* The value in `new_ids` until a column of the box has the id too. */
#define ONLY_IN_ROWS UINT32_MAX

/* The state of compacting a problem in place. */
struct reduction {
    struct problem *problem;
    size_t rows, columns; /* how many are kept so far */
    uint32_t *new_ids;    /* by old id: the new id plus one */
};

/* The caller writes every line and counts only those that it keeps, which avoids a branch. */
static inline void move_line(struct sequence side, size_t from, size_t to, uint32_t id)
{
    side.ids[to] = id;
    if (side.line_numbers) {
        side.line_numbers[to] = side.line_numbers[from];
    }
}

/* Keep only the lines that both sides of the box have, under ids that no other box uses. Values in
   `new_ids` up to `first_column` are left over from earlier boxes. */
static void discard_lines(struct job *job, struct reduction *reduction, struct box box)
{
    const struct problem problem = *reduction->problem;
    uint32_t *new_ids = reduction->new_ids;
    uint32_t rows = reduction->rows, columns = reduction->columns, first_column = columns;

    for (size_t row = box.row; row < box.row_end; row++) {
        new_ids[problem.rows.ids[row]] = ONLY_IN_ROWS;
        job_tick_line(job, row);
    }
    for (size_t column = box.column; column < box.column_end; column++) {
        uint32_t *entry = &new_ids[problem.columns.ids[column]], seen = *entry;
        uint32_t new_id = *entry = seen < columns + 1 ? seen : columns + 1;

        move_line(problem.columns, column, columns, new_id - 1);
        problem.is_repeated[seen > first_column ? new_id - 1 : columns] = seen != ONLY_IN_ROWS;
        columns += seen > first_column;
        job_tick_line(job, column);
    }
    for (size_t row = box.row; row < box.row_end; row++) {
        uint32_t *entry = &new_ids[problem.rows.ids[row]];
        uint32_t new_id = *entry = *entry == ONLY_IN_ROWS ? 0 : *entry;

        move_line(problem.rows, row, rows, new_id - 1);
        rows += new_id > 0;
        job_tick_line(job, row);
    }
    reduction->rows = rows;
    reduction->columns = columns;
}

/* Reduce the problem to the boxes between the snakes of `path`. A line that is frequent in the
   whole often has no match in such a box, or is an anchor there. */
static void reduce(struct job *job, struct problem *problem, struct box box, struct path path)
{
    struct reduction reduction = {
        problem, .new_ids = job_calloc(job, problem->id_count, sizeof *reduction.new_ids)};

    for (size_t at = 0; at < path.count; at++) {
        struct snake next = path.snakes[at];

        discard_lines(job, &reduction, (struct box){box.row, next.row, box.column, next.column});
        box.row = next.row + next.length;
        box.column = next.column + next.length;
    }
    discard_lines(job, &reduction, box);
    problem->rows.count = reduction.rows;
    problem->id_count = problem->columns.count = reduction.columns;
}

static void mark_matched(struct sequence side, size_t start, size_t count)
{
    for (size_t at = start; side.line_numbers && at < start + count; at++) {
        side.is_matched[side.line_numbers[at]] = true;
    }
}

static size_t mark_snake(const struct problem *problem, struct snake snake)
{
    mark_matched(problem->rows, snake.row, snake.length);
    mark_matched(problem->columns, snake.column, snake.length);
    return snake.length;
}

static struct sequence slice_sequence(struct sequence side, size_t start, size_t end)
{
    return (struct sequence){side.ids + start, end - start,
                             side.line_numbers ? side.line_numbers + start : NULL, side.is_matched};
}

/* Build the match lists, so that a row finds its matches without visiting other columns. */
static struct graph graph_new(struct job *job, struct sequence rows, struct sequence columns,
                              size_t id_count)
{
    uint32_t *starts = job_calloc(job, id_count + 2, sizeof *starts);
    uint32_t *matchlists = job_alloc(job, columns.count, sizeof *matchlists);

    /* A counting sort. Counts start two entries up, and filling the lists moves them down one. */
    for (size_t column = 0; column < columns.count; column++) {
        starts[columns.ids[column] + 2]++;
        job_tick_line(job, column);
    }
    for (size_t id = 2; id < id_count + 2; id++) {
        starts[id] += starts[id - 1];
    }
    for (size_t column = 0; column < columns.count; column++) {
        matchlists[starts[columns.ids[column] + 1]++] = column;
        job_tick_line(job, column);
    }
    return (struct graph){rows, columns, id_count, .starts = starts, .matchlists = matchlists};
}

static size_t search_graph(struct job *job, struct graph graph, size_t min_length,
                           uint32_t *alignment)
{
    uint64_t pairs = 0, lines = (uint64_t)graph.rows.count + graph.columns.count;
    enum diff_search forced = job->request->search;

    for (size_t row = 0; row < graph.rows.count; row++) {
        pairs += occurrences(&graph, graph.rows.ids[row]);
        job_tick_line(job, row);
    }
    bool is_sparse = forced > SEARCH_ANCHORS ? forced == SEARCH_HUNT_SZYMANSKI
                                             : pairs <= SPARSE_PAIRS_PER_LINE * lines;

    if (is_sparse && pairs <= UINT32_MAX) {
        job->result->search = SEARCH_HUNT_SZYMANSKI;
        return hunt_szymanski_lcs(job, &graph, pairs, alignment);
    }
    return banded_lcs(job, &graph, min_length, alignment);
}

static size_t search_box(struct job *job, const struct problem *problem, struct box box,
                         size_t min_length)
{
    struct sequence a = slice_sequence(problem->rows, box.row, box.row_end);
    struct sequence b = slice_sequence(problem->columns, box.column, box.column_end);

    /* The band's width is the number of unmatched rows, and the shorter side has fewer. But only
       rows gain from being in runs. */
    struct sequence shorter = a.count <= b.count ? a : b, longer = a.count <= b.count ? b : a;
    bool is_transposed = estimate_cells(job, longer, shorter) <
                         estimate_cells(job, shorter, longer) / TRANSPOSE_GAIN;
    struct sequence rows = is_transposed ? longer : shorter;
    struct sequence columns = is_transposed ? shorter : longer;
    uint32_t *alignment = rows.line_numbers ? job_alloc(job, rows.count, sizeof *alignment) : NULL;

    if (alignment) {
        memset(alignment, 0xFF, rows.count * sizeof *alignment);
    }
    size_t common =
        search_graph(job, graph_new(job, rows, columns, problem->id_count), min_length, alignment);

    for (size_t row = 0; alignment && row < rows.count; row++) {
        if (alignment[row] != UNMATCHED) {
            mark_matched(rows, row, 1);
            mark_matched(columns, alignment[row], 1);
        }
    }
    return common;
}

/* Discarding lines often leaves the ends equal again. */
static size_t trim(const struct problem *problem, struct box *box)
{
    size_t prefix = box->row = box->column = prefix_length(problem, *box);
    size_t suffix = suffix_length(problem, *box);

    box->row_end -= suffix;
    box->column_end -= suffix;
    return mark_snake(problem, (struct snake){0, 0, prefix}) +
           mark_snake(problem, (struct snake){box->row_end, box->column_end, suffix});
}

size_t find_lcs(struct job *job, struct sequence rows, struct sequence columns, size_t id_count)
{
    struct problem problem = {rows, columns, id_count, job_alloc(job, columns.count, sizeof(bool))};
    struct arena mark = job->arena;
    struct box box = {0, rows.count, 0, columns.count};
    struct path path = {0};
    size_t common = 0;

    for (;;) {
        reduce(job, &problem, box, path);
        arena_rewind(&job->arena, mark);
        box = (struct box){0, problem.rows.count, 0, problem.columns.count};
        common += trim(&problem, &box);
        if (box.row == box.row_end || box.column == box.column_end) {
            return common;
        }
        path = chain_anchors(job, &problem, box);
        size_t min_length = path.matches;

        keep_proven(job, &problem, box, &path);
        if (path.matches <= (box.row_end - box.row) / ROWS_PER_PROVEN_MATCH ||
            job->request->search > SEARCH_ANCHORS) {
            arena_rewind(&job->arena, mark);
            return common + search_box(job, &problem, box, min_length);
        }
        job->result->search = SEARCH_ANCHORS;
        for (size_t at = 0; at < path.count; at++) {
            common += mark_snake(&problem, path.snakes[at]);
        }
    }
}
