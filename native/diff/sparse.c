/* The search of Hunt and Szymanski. It visits only matching pairs, however they are ordered. */
#include "grid.h"

#define EFFORT_PER_PAIR 16

/* A match, and the one before it in the best chain that it ends. */
struct link {
    uint32_t row, column, previous;
};

struct chains {
    uint32_t *ends; /* entry n is the lowest column where a chain of n + 1 matches can end */
    size_t longest;
    struct link *links; /* these three only if the chain itself is wanted */
    uint32_t *last_links;
    size_t link_count;
};

/* The length of the longest chain that ends before `column`. */
static inline size_t length_before(const struct chains *chains, uint32_t column)
{
    const uint32_t *base = chains->ends;
    size_t size = chains->longest;

    if (size == 0 || base[size - 1] < column) {
        return size;
    }
    /* No branch depends on the comparison, which is a coin toss. */
    while (size > 1) {
        size_t half = size / 2;

        base += base[half - 1] < column ? half : 0;
        size -= half;
    }
    return base - chains->ends;
}

static inline void add_match(struct chains *chains, uint32_t row, uint32_t column)
{
    size_t length = length_before(chains, column);

    chains->ends[length] = column;
    chains->longest += length == chains->longest;
    if (chains->links) {
        chains->links[chains->link_count] =
            (struct link){row, column, length ? chains->last_links[length - 1] : 0};
        chains->last_links[length] = chains->link_count++;
    }
}

size_t search_sparse(struct job *job, const struct grid *grid, size_t most_columns, size_t pairs,
                     uint32_t *partners)
{
    struct arena mark = job->arena;
    struct chains chains = {.ends = job_take(job, grid->rows.count, sizeof *chains.ends)};

    if (partners) {
        chains.links = job_take(job, pairs, sizeof *chains.links);
        chains.last_links = job_take(job, grid->rows.count, sizeof *chains.last_links);
    }
    for (size_t row = 0; row < grid->rows.count; row++) {
        uint32_t id = grid->rows.ids[row];
        size_t count = occurrences(grid, id) <= most_columns ? occurrences(grid, id) : 0;

        /* From the right, so that no chain uses this row twice. */
        for (size_t at = count; at-- > 0;) {
            add_match(&chains, row, places_of(grid, id)[at]);
        }
        job_spend(job, 1 + count * EFFORT_PER_PAIR);
    }
    if (partners && chains.longest > 0) {
        const struct link *link = &chains.links[chains.last_links[chains.longest - 1]];

        for (size_t left = chains.longest; left > 0; left--, link = &chains.links[link->previous]) {
            partners[link->row] = link->column;
        }
    }
    arena_rewind(&job->arena, mark);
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
    size_t rows = grid->rows.count, next_row = 0, next_column = 0;
    uint32_t *anchors = memset(job_take(job, rows, sizeof *anchors), 0xFF, rows * sizeof *anchors);
    size_t length = search_sparse(job, grid, 1, rows, anchors);

    for (size_t row = 0; row < rows; row++) {
        if (anchors[row] != NO_PARTNER) {
            length += corner_matches(grid, (struct box){next_row, row, next_column, anchors[row]});
            next_row = row + 1;
            next_column = anchors[row] + 1;
        }
    }
    length += corner_matches(grid, (struct box){next_row, rows, next_column, grid->columns.count});
    arena_rewind(&job->arena, mark);
    return length;
}
