/* The searches that work on line ids. One sequence gives the rows, and the other the columns. */
#ifndef STELLA_GRID_H
#define STELLA_GRID_H

#include "job.h"

#define NO_PARTNER UINT32_MAX

struct sequence {
    uint32_t *ids;
    size_t count;

    /* Only for a patch: the line that each id stands for, and by line, whether it is kept. */
    uint32_t *lines;
    bool *is_matched;
};

/* Part of a grid, with each range's end just past it. */
struct box {
    size_t row, row_end, column, column_end;
};

/* Sequences that have the same ids. Each id is the first column where it stands. */
struct pair {
    struct sequence rows, columns;
    size_t id_count;
    bool *is_repeated; /* by id: whether it stands in a later column too */
};

static inline size_t matches_at_start(const struct pair *pair, struct box box)
{
    size_t most = min_size(box.row_end - box.row, box.column_end - box.column), count = 0;

    while (count < most &&
           pair->rows.ids[box.row + count] == pair->columns.ids[box.column + count]) {
        count++;
    }
    return count;
}

static inline size_t matches_at_end(const struct pair *pair, struct box box)
{
    size_t most = min_size(box.row_end - box.row, box.column_end - box.column), count = 0;

    while (count < most && pair->rows.ids[box.row_end - 1 - count] ==
                               pair->columns.ids[box.column_end - 1 - count]) {
        count++;
    }
    return count;
}

/* Matches in a row, along one diagonal. */
struct stretch {
    uint32_t row, column, length;
};

/* A common subsequence, in order. */
struct path {
    struct stretch *stretches;
    size_t count, matches;
};

/* reduce.c. The length of a longest common subsequence. Uses up the sequences. */
size_t align(struct job *job, struct sequence rows, struct sequence columns, size_t id_count);

/* anchors.c. A good path, found quickly, and then the part of it that a best path has too. */
struct path anchored_path(struct job *job, const struct pair *pair, struct box box);
void keep_settled(struct job *job, const struct pair *pair, struct box box, struct path *path);

struct grid {
    struct sequence rows, columns;
    size_t id_count;

    /* For each id, a rising list of its columns: see `places_of` and `occurrences`. */
    uint32_t *first, *places;

    /* A frequent id also has a bit for each column. `mask_of` is its mask's number, or 0.
       Mask 0 is the union of the others. */
    uint16_t *mask_of;
    uint64_t *masks;
    size_t mask_words, mask_count;

    /* A mirror has its own masks, and all of `places` in the opposite order. The rest is shared. */
    bool is_mirror;
};

/* grid.c */
struct grid grid_new(struct job *job, struct sequence rows, struct sequence columns,
                     size_t id_count);
void grid_add_masks(struct job *job, struct grid *grid);

/* Both sequences backward, for sweeps only. The grid must have its masks. */
struct grid grid_mirror(struct job *job, const struct grid *grid);

static inline size_t occurrences(const struct grid *grid, uint32_t id)
{
    return grid->first[id + 1] - grid->first[id];
}

static inline const uint32_t *places_of(const struct grid *grid, uint32_t id)
{
    return grid->places +
           (grid->is_mirror ? grid->columns.count - grid->first[id + 1] : grid->first[id]);
}

/* A binary search in which no branch depends on a comparison, since each is a coin toss. */
static inline const uint32_t *first_not_below(const uint32_t *columns, size_t count, size_t column)
{
    while (count > 1) {
        size_t half = count / 2;

        columns += columns[half - 1] < column ? half : 0;
        count -= half;
    }
    return columns + (count > 0 && *columns < column);
}

/*
 * Each search returns the length of a longest common subsequence. Given `partners`, which starts as
 * NO_PARTNER throughout, it also writes there the column of each row that is part of it.
 */

/* sparse.c. `pairs` is how many cells of the grid match. */
size_t search_sparse(struct job *job, const struct grid *grid, size_t pairs, uint32_t *partners);

/* split.c. `known` is the length of some common subsequence. */
size_t search_band(struct job *job, struct grid *grid, size_t known, uint32_t *partners);

/* band.c. One pass down the first rows of a box. */
struct sweep {
    const struct grid *grid;
    struct box box;
    size_t stop_row;
    size_t slack;      /* paths that leave more rows of the box without a partner are ignored */
    double share;      /* how much of the whole job this is */
    uint64_t *bits;    /* `mask_words` long: clear at each column where the subsequence grows */
    bool has_survivor; /* false if every path was ignored, and then `bits` means nothing */
};

void run_sweep(struct job *job, void *sweep);

/* How much the subsequence grows over these columns. */
size_t growth(const uint64_t *bits, size_t column, size_t column_end);

#endif
