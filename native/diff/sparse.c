/* The search of Hunt and Szymanski. It visits only matching pairs, however they are ordered. */
#include "grid.h"

#define EFFORT_PER_PAIR 16

struct chains {
    const struct grid *grid;
    size_t most_columns; /* an id in more columns than this is ignored */
    uint32_t *ends;      /* entry n is the lowest column where a chain of n + 1 matches can end */
    size_t longest;
    uint32_t *ranks; /* if wanted: for each pair visited, the longest chain that it extends */
};

/* A place in the longest chain, which is walked from its end. */
struct walk {
    size_t row, column, left;
};

static inline size_t matches_in(const struct chains *chains, size_t row)
{
    size_t count = occurrences(chains->grid, chains->grid->rows.ids[row]);

    return count <= chains->most_columns ? count : 0;
}

/* The length of the longest chain that ends before `column`. */
static inline size_t length_before(const struct chains *chains, uint32_t column)
{
    if (chains->longest == 0 || chains->ends[chains->longest - 1] < column) {
        return chains->longest;
    }
    return first_not_below(chains->ends, chains->longest, column) - chains->ends;
}

/* Leaves `ranks` pointing just past the last pair. */
static struct chains find_chains(struct job *job, const struct grid *grid, size_t most_columns,
                                 uint32_t *ranks)
{
    uint32_t *ends = job_take(job, grid->rows.count, sizeof *ends);
    struct chains chains = {grid, most_columns, ends, 0, ranks};

    for (size_t row = 0; row < grid->rows.count; row++) {
        const uint32_t *columns = places_of(grid, grid->rows.ids[row]);
        size_t count = matches_in(&chains, row);

        /* From the right, so that no chain uses this row twice. */
        for (size_t at = count; at-- > 0;) {
            size_t rank = length_before(&chains, columns[at]);

            ends[rank] = columns[at];
            chains.longest += rank == chains.longest;
            if (ranks) {
                *chains.ranks++ = rank;
            }
        }
        job_spend(job, 1 + count * EFFORT_PER_PAIR);
    }
    return chains;
}

/* Move to the match before: the latest pair of the right rank, in an earlier row and column. */
static inline void walk_back(struct job *job, struct chains *chains, struct walk *walk)
{
    const struct grid *grid = chains->grid;

    for (size_t row = walk->row; row-- > 0;) {
        const uint32_t *columns = places_of(grid, grid->rows.ids[row]);
        size_t count = matches_in(chains, row);

        job_pace(job, row);
        chains->ranks -= count;
        for (size_t at = 0; at < count; at++) {
            if (chains->ranks[count - 1 - at] == walk->left - 1 && columns[at] < walk->column) {
                *walk = (struct walk){row, columns[at], walk->left - 1};
                return;
            }
        }
    }
}

size_t search_sparse(struct job *job, const struct grid *grid, size_t pairs, uint32_t *partners)
{
    uint32_t *ranks = partners ? job_take(job, pairs, sizeof *ranks) : NULL;
    struct chains chains = find_chains(job, grid, SIZE_MAX, ranks);
    struct walk walk = {grid->rows.count, grid->columns.count, chains.longest};

    while (partners && walk.left > 0) {
        walk_back(job, &chains, &walk);
        partners[walk.row] = walk.column;
    }
    return chains.longest;
}

/* How many lines match at the two corners of a box. */
static size_t corner_matches(const struct grid *grid, struct box box)
{
    const uint32_t *rows = grid->rows.ids, *columns = grid->columns.ids;
    size_t most = min_size(box.row_end - box.row, box.column_end - box.column), head = 0, tail = 0;

    while (head < most && rows[box.row + head] == columns[box.column + head]) {
        head++;
    }
    while (head + tail < most &&
           rows[box.row_end - 1 - tail] == columns[box.column_end - 1 - tail]) {
        tail++;
    }
    return head + tail;
}

size_t anchored_length(struct job *job, const struct grid *grid)
{
    struct arena mark = job->arena;
    uint32_t *ranks = job_take(job, grid->rows.count, sizeof *ranks);
    struct chains chains = find_chains(job, grid, 1, ranks);
    struct walk walk = {grid->rows.count, grid->columns.count, chains.longest};
    size_t length = chains.longest;

    while (walk.left > 0) {
        struct walk after = walk;

        walk_back(job, &chains, &walk);
        length += corner_matches(
            grid, (struct box){walk.row + 1, after.row, walk.column + 1, after.column});
    }
    arena_rewind(&job->arena, mark);
    return length + corner_matches(grid, (struct box){0, walk.row, 0, walk.column});
}
