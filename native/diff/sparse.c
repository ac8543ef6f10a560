/* The search of Hunt and Szymanski. It visits only matching pairs, however they are ordered. */
#include "grid.h"

#define EFFORT_PER_PAIR 16
#define ROWS_AHEAD 8

struct chains {
    const struct grid *grid;
    uint32_t *ends; /* entry n is the lowest column where a chain of n + 1 matches can end */
    size_t longest;
    uint32_t *ranks; /* if wanted: for each pair visited, the longest chain that it extends */
};

/* A place in the longest chain, which is walked from its end. */
struct walk {
    size_t row, column, left;
};

/* The length of the longest chain that ends before `column`. */
static inline size_t length_before(const struct chains *chains, uint32_t column)
{
    if (chains->longest == 0 || chains->ends[chains->longest - 1] < column) {
        return chains->longest;
    }
    return first_not_below(chains->ends, chains->longest, column) - chains->ends;
}

/* Rows come in any order of columns, so finding their places waits for memory twice. Unless this is
   inlined, GCC drops the call as having no effect. */
__attribute__((always_inline)) static inline void prefetch_places(const struct grid *grid,
                                                                  size_t row)
{
    if (row + 2 * ROWS_AHEAD < grid->rows.count) {
        __builtin_prefetch(grid->first + grid->rows.ids[row + 2 * ROWS_AHEAD]);
        __builtin_prefetch(places_of(grid, grid->rows.ids[row + ROWS_AHEAD]));
    }
}

/* Leaves `ranks` pointing just past the last pair. */
static struct chains find_chains(struct job *job, const struct grid *grid, uint32_t *ranks)
{
    uint32_t *ends = job_take(job, grid->rows.count, sizeof *ends);
    struct chains chains = {grid, ends, 0, ranks};

    for (size_t row = 0; row < grid->rows.count; row++) {
        const uint32_t *columns = places_of(grid, grid->rows.ids[row]);
        size_t count = occurrences(grid, grid->rows.ids[row]);

        prefetch_places(grid, row);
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
        size_t count = occurrences(grid, grid->rows.ids[row]);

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
    struct chains chains = find_chains(job, grid, ranks);
    struct walk walk = {grid->rows.count, grid->columns.count, chains.longest};

    while (partners && walk.left > 0) {
        walk_back(job, &chains, &walk);
        partners[walk.row] = walk.column;
    }
    return chains.longest;
}
