/*
 * Drives the banded search: finds how wide the band must be, and recovers the subsequence itself in
 * linear memory by Hirschberg's method. Sweeps from the top and from the bottom meet at the middle
 * row, where the best path crosses at the column with the highest sum.
 */
#include "grid.h"

/* A band this narrow costs about as much as visiting the rows at all, so it is tried first. */
#define FIRST_SLACK 4096

/* Each failed try costs a fraction of the next, and the last overshoots by at most this much. */
#define SLACK_GROWTH 4

/* From this many rows times slack, the sweeps outlast starting a thread and mirroring the grid. */
#define THREADED_CELLS ((uint64_t)1 << 27)

struct halves {
    struct job *job;
    const struct grid *grid;
    struct grid mirror; /* both sequences backward; built when first needed */
    uint64_t *top_bits, *bottom_bits;
    uint32_t *partners;
};

/* Where the best path crosses the middle row, and how many matches it has on either side. */
struct crossing {
    size_t row, column, above, below;
};

static bool is_worth_a_thread(size_t rows, size_t slack)
{
    return (uint64_t)rows * slack >= THREADED_CELLS;
}

static inline size_t grows_at(const uint64_t *bits, size_t column)
{
    return ~bits[column / 64] >> column % 64 & 1;
}

static struct crossing best_crossing(const struct halves *halves, struct box box, size_t row,
                                     size_t slack)
{
    /* A path within the slack is no further than that from the diagonals through the corners. */
    size_t above = row - box.row, below = box.row_end - row, all = halves->grid->columns.count;
    size_t first = box.column + above - min_size(above, slack);
    size_t last = box.column_end - (below - min_size(below, slack));
    struct crossing here = {row, first, growth(halves->top_bits, box.column, first),
                            growth(halves->bottom_bits, all - box.column_end, all - first)};
    struct crossing best = here;

    while (here.column < last) {
        here.above += grows_at(halves->top_bits, here.column);
        here.below -= grows_at(halves->bottom_bits, all - 1 - here.column);
        here.column++;
        if (here.above + here.below > best.above + best.below) {
            best = here;
        }
    }
    return best;
}

/* Has no matches on either side if the slack ran out. `share` is this step's part of the job. */
static struct crossing cross(struct halves *halves, struct box box, size_t slack, double share,
                             bool in_parallel)
{
    struct job *job = halves->job;
    size_t rows = halves->grid->rows.count, columns = halves->grid->columns.count;
    size_t middle = box.row + (box.row_end - box.row) / 2;
    struct box mirrored = {rows - box.row_end, rows - box.row, columns - box.column_end,
                           columns - box.column};

    if (!halves->bottom_bits) {
        halves->mirror = grid_mirror(job, halves->grid);
        halves->bottom_bits = job_take(job, halves->mirror.mask_words, sizeof(uint64_t));
    }
    share /= in_parallel ? 1 : 2;
    struct sweep top = {halves->grid, box, middle, slack, share, halves->top_bits, false};
    struct sweep bottom = {&halves->mirror,     mirrored, rows - middle, slack, share,
                           halves->bottom_bits, false};

    job_both(job, run_sweep, &top, &bottom, in_parallel);
    if (!top.has_survivor || !bottom.has_survivor) {
        return (struct crossing){0};
    }
    return best_crossing(halves, box, middle, slack);
}

/* Every row or every column has a partner, so the first match to come along will do. */
static void pair_greedily(const struct halves *halves, struct box box, bool uses_every_row)
{
    const uint32_t *rows = halves->grid->rows.ids, *columns = halves->grid->columns.ids;

    while (box.row < box.row_end && box.column < box.column_end) {
        if (rows[box.row] == columns[box.column]) {
            halves->partners[box.row++] = box.column++;
        } else if (uses_every_row) {
            box.column++;
        } else {
            box.row++;
        }
    }
}

/* Pair up the `length` matches of a best path through the box. */
static void recover(struct halves *halves, struct box box, size_t length, double share)
{
    const uint32_t *row_ids = halves->grid->rows.ids, *column_ids = halves->grid->columns.ids;

    for (; length > 0 && row_ids[box.row] == column_ids[box.column]; length--) {
        halves->partners[box.row++] = box.column++;
    }
    for (; length > 0 && row_ids[box.row_end - 1] == column_ids[box.column_end - 1]; length--) {
        halves->partners[--box.row_end] = --box.column_end;
    }
    size_t rows = box.row_end - box.row, slack = rows - length;

    if (length == 0 || slack == 0 || length == box.column_end - box.column) {
        if (length > 0) {
            pair_greedily(halves, box, slack == 0);
        }
        halves->job->done += share;
        return;
    }
    /* Each half has half the rows and about half the slack, so a quarter of the work. */
    struct crossing at = cross(halves, box, slack, share / 2, is_worth_a_thread(rows, slack));

    recover(halves, (struct box){box.row, at.row, box.column, at.column}, at.above, share / 4);
    recover(halves, (struct box){at.row, box.row_end, at.column, box.column_end}, at.below,
            share / 4);
}

/* The best path within the slack. If it leaves more rows alone than that, there may be a better. */
static struct crossing try_slack(struct halves *halves, struct box whole, size_t slack)
{
    struct job *job = halves->job;
    bool in_parallel =
        job->request->search == SEARCH_BAND_THREADED || is_worth_a_thread(whole.row_end, slack);

    job->done = 0;
    job->result->search = in_parallel ? SEARCH_BAND_THREADED : SEARCH_BAND;
    if (halves->partners || in_parallel) {
        return cross(halves, whole, slack, halves->partners ? 0.5 : 1, in_parallel);
    }
    struct sweep sweep = {halves->grid, whole, whole.row_end, slack, 1, halves->top_bits, false};

    run_sweep(job, &sweep);
    return (struct crossing){.above = growth(sweep.bits, 0, whole.column_end)};
}

size_t search_band(struct job *job, struct grid *grid, size_t known, uint32_t *partners)
{
    struct halves halves = {.job = job, .grid = grid, .partners = partners};
    size_t rows = grid->rows.count, columns = grid->columns.count;
    struct box whole = {0, rows, 0, columns};

    grid_add_masks(job, grid);
    halves.top_bits = job_take(job, grid->mask_words, sizeof *halves.top_bits);

    /* Any path that is known bounds the slack, and a try at that bound cannot fail. Tests start
       from the narrowest band, so that small inputs widen it too. */
    size_t slack = job->request->search == SEARCH_ANY ? FIRST_SLACK : 1;
    struct crossing at;

    for (;; slack *= SLACK_GROWTH) {
        slack = (rows - known) / SLACK_GROWTH <= slack ? rows - known : slack;
        at = try_slack(&halves, whole, slack);
        if (at.above + at.below + slack >= rows) {
            break;
        }
        known = max_size(known, at.above + at.below);
    }
    if (partners) {
        recover(&halves, (struct box){0, at.row, 0, at.column}, at.above, 0.25);
        recover(&halves, (struct box){at.row, rows, at.column, columns}, at.below, 0.25);
    }
    job->done = -1;
    return at.above + at.below;
}
