/*
 * Hirschberg, "A Linear Space Algorithm for Computing Maximal Common Subsequences" (1975), over the
 * passes of bit_parallel_lcs.c. Chosen when there are too many matches for Hunt-Szymanski.
 *
 * A forward and a reverse pass meet at the middle row, where an LCS crosses at the column with the
 * highest sum of lengths. For a patch, both halves are then solved alike, at about twice the cost
 * of the length alone. The band starts narrow, and is widened until an LCS is known to fit, but
 * never beyond what a known path needs. If the first try fails, `chain_seeds` looks for one.
 */
#include "lcs.h"

/* A band this narrow costs about as much as visiting the rows at all, so it is tried first. */
#define FIRST_WIDTH 4096

/* Each failed try costs a fraction of the next, and the last is too wide by at most this factor. */
#define WIDTH_GROWTH 4

/* From this many rows times width, the passes outlast starting a thread and reversing the graph. */
#define THREADED_CELLS ((uint64_t)1 << 27)

struct hirschberg {
    struct job *job;
    const struct graph *graph;
    struct graph reversed; /* built when first needed */
    uint64_t *forward_bits, *reverse_bits;
    uint32_t *alignment;
};

/* Where the best path crosses the middle row, and how many matches it has on either side. */
struct split {
    size_t row, column, above, below;
};

static bool is_worth_a_thread(size_t rows, size_t width)
{
    return (uint64_t)rows * width >= THREADED_CELLS;
}

static inline size_t is_zero(const uint64_t *bits, size_t column)
{
    return ~bits[column / 64] >> column % 64 & 1;
}

static struct split best_split(const struct hirschberg *state, struct box box, size_t row,
                               size_t width)
{
    /* A path in the band is within `width` of the diagonals through the corners. */
    size_t above = row - box.row, below = box.row_end - row, all = state->graph->columns.count;
    size_t first = box.column + above - min_size(above, width);
    size_t last = box.column_end - (below - min_size(below, width));
    struct split here = {row, first, count_zeros(state->forward_bits, box.column, first),
                         count_zeros(state->reverse_bits, all - box.column_end, all - first)};
    struct split best = here;

    while (here.column < last) {
        here.above += is_zero(state->forward_bits, here.column);
        here.below -= is_zero(state->reverse_bits, all - 1 - here.column);
        here.column++;
        if (here.above + here.below > best.above + best.below) {
            best = here;
        }
    }
    return best;
}

/* Returns zeros if no path fits the band. `weight` is this call's fraction of the progress. */
static struct split find_split(struct hirschberg *state, struct box box, size_t width,
                               double weight, bool in_parallel)
{
    struct job *job = state->job;
    size_t rows = state->graph->rows.count, columns = state->graph->columns.count;
    size_t middle = middle_row(&state->graph->runs, box.row, box.row_end);
    struct box flipped = {rows - box.row_end, rows - box.row, columns - box.column_end,
                          columns - box.column};

    if (!state->reverse_bits) {
        state->reversed = graph_reverse(job, state->graph);
        state->reverse_bits = job_alloc(job, state->reversed.mask_words, sizeof(uint64_t));
    }
    weight /= in_parallel ? 1 : 2;
    struct pass forward = {state->graph, box, middle, width, weight, .bits = state->forward_bits};
    struct pass reverse = {&state->reversed,           flipped, rows - middle, width, weight,
                           .bits = state->reverse_bits};

    job_fork_join(job, bit_parallel_pass, &forward, &reverse, in_parallel);
    job->result->used_runs |= forward.used_runs || reverse.used_runs;
    if (!forward.has_path || !reverse.has_path) {
        return (struct split){0};
    }
    return best_split(state, box, middle, width);
}

/* Every row or every column is matched, so taking the first match each time is optimal. */
static void match_greedily(const struct hirschberg *state, struct box box, bool uses_every_row)
{
    const uint32_t *rows = state->graph->rows.ids, *columns = state->graph->columns.ids;

    while (box.row < box.row_end && box.column < box.column_end) {
        if (rows[box.row] == columns[box.column]) {
            state->alignment[box.row++] = box.column++;
        } else if (uses_every_row) {
            box.column++;
        } else {
            box.row++;
        }
    }
}

/* Store the `length` matches of an LCS of the box in `alignment`. */
static void align_box(struct hirschberg *state, struct box box, size_t length, double weight)
{
    const uint32_t *row_ids = state->graph->rows.ids, *column_ids = state->graph->columns.ids;

    for (; length > 0 && row_ids[box.row] == column_ids[box.column]; length--) {
        state->alignment[box.row++] = box.column++;
    }
    for (; length > 0 && row_ids[box.row_end - 1] == column_ids[box.column_end - 1]; length--) {
        state->alignment[--box.row_end] = --box.column_end;
    }
    size_t rows = box.row_end - box.row, width = rows - length;

    if (length == 0 || width == 0 || length == box.column_end - box.column) {
        if (length > 0) {
            match_greedily(state, box, width == 0);
        }
        state->job->progress += weight;
        return;
    }
    /* Each half has half the rows and about half the width, so a quarter of the work. */
    struct split at = find_split(state, box, width, weight / 2, is_worth_a_thread(rows, width));

    align_box(state, (struct box){box.row, at.row, box.column, at.column}, at.above, weight / 4);
    align_box(state, (struct box){at.row, box.row_end, at.column, box.column_end}, at.below,
              weight / 4);
}

/* The best path in the band. With more than `width` unmatched rows, it may not be an LCS. */
static struct split try_width(struct hirschberg *state, struct box whole, size_t width)
{
    struct job *job = state->job;
    bool in_parallel =
        job->request->search == SEARCH_THREADED || is_worth_a_thread(whole.row_end, width);

    job->progress = 0;
    job->result->search = in_parallel ? SEARCH_THREADED : SEARCH_BIT_PARALLEL;
    if (state->alignment || in_parallel) {
        return find_split(state, whole, width, state->alignment ? 0.5 : 1, in_parallel);
    }
    struct pass pass = {state->graph, whole, whole.row_end, width, 1, .bits = state->forward_bits};

    bit_parallel_pass(job, &pass);
    job->result->used_runs |= pass.used_runs;
    return (struct split){.above = count_zeros(pass.bits, 0, whole.column_end)};
}

static size_t seeded_length(struct job *job, const struct graph *graph)
{
    struct arena mark = job->arena;
    size_t length = chain_seeds(job, graph->rows, graph->columns).matches;

    arena_rewind(&job->arena, mark);
    return length;
}

size_t banded_lcs(struct job *job, struct graph *graph, size_t min_length, uint32_t *alignment)
{
    struct hirschberg state = {.job = job, .graph = graph, .alignment = alignment};
    size_t rows = graph->rows.count, columns = graph->columns.count;
    struct box whole = {0, rows, 0, columns};

    graph_add_masks(job, graph);
    graph->runs = find_runs(job, graph);
    state.forward_bits = job_alloc(job, graph->mask_words, sizeof *state.forward_bits);

    /* `slack` is how many lines of the shorter side may be unmatched. Any known path bounds it, and
       a try at that bound cannot fail. A forced search starts from the narrowest band, so that
       small test inputs widen it too. */
    size_t shorter = min_size(rows, columns), seeded = 0;
    size_t slack = job->request->search == SEARCH_ANY ? FIRST_WIDTH : 1;
    struct split at;

    for (bool is_first = true;; is_first = false, slack *= WIDTH_GROWTH) {
        slack = (shorter - min_length) / WIDTH_GROWTH <= slack ? shorter - min_length : slack;

        /* Seeds miss short snakes, so their bound may be loose. It only ever narrows a try. */
        if (slack > shorter - seeded) {
            slack = shorter - seeded;
            job->result->used_seeds = true;
        }
        at = try_width(&state, whole, rows - shorter + slack);
        if (at.above + at.below + slack >= shorter) {
            break;
        }
        min_length = max_size(min_length, at.above + at.below);
        seeded = is_first ? seeded_length(job, graph) : seeded;
    }
    if (alignment) {
        align_box(&state, (struct box){0, at.row, 0, at.column}, at.above, 0.25);
        align_box(&state, (struct box){at.row, rows, at.column, columns}, at.below, 0.25);
    }
    job->progress = -1;
    return at.above + at.below;
}
