/* Longest common subsequence (LCS) of two sequences of line ids. The terms are those of Myers's
   edit graph: one sequence gives the rows and the other the columns, a match is a cell where they
   are equal, a snake is consecutive matches on a diagonal, and a path is a common subsequence. */
#ifndef STELLA_LCS_H
#define STELLA_LCS_H

#include "runtime/job.h"

#define UNMATCHED UINT32_MAX

struct sequence {
    uint32_t *ids;
    size_t count;

    /* Only for a patch: each entry's line number, and by line number, whether it is in the LCS. */
    uint32_t *line_numbers;
    bool *is_matched;
};

/* A rectangle of the edit graph. Both ranges are half-open. */
struct box {
    size_t row, row_end, column, column_end;
};

/* Two sequences over the same ids. An id is the number of the first column that holds it. */
struct problem {
    struct sequence rows, columns;
    size_t id_count;
    bool *is_repeated; /* by id: whether a later column holds it too */
};

static inline size_t prefix_length(const struct problem *problem, struct box box)
{
    size_t limit = min_size(box.row_end - box.row, box.column_end - box.column), count = 0;

    while (count < limit &&
           problem->rows.ids[box.row + count] == problem->columns.ids[box.column + count]) {
        count++;
    }
    return count;
}

static inline size_t suffix_length(const struct problem *problem, struct box box)
{
    size_t limit = min_size(box.row_end - box.row, box.column_end - box.column), count = 0;

    while (count < limit && problem->rows.ids[box.row_end - 1 - count] ==
                                problem->columns.ids[box.column_end - 1 - count]) {
        count++;
    }
    return count;
}

struct snake {
    uint32_t row, column, length;
};

struct path {
    struct snake *snakes;
    size_t count, matches;
};

/* lcs.c. Returns the LCS length, and for a patch sets `is_matched`. Overwrites the sequences. */
size_t find_lcs(struct job *job, struct sequence rows, struct sequence columns, size_t id_count);

/* anchors.c. Find a good path quickly, then keep only the part that is proven to be in an LCS. */
struct path chain_anchors(struct job *job, const struct problem *problem, struct box box);
void keep_proven(struct job *job, const struct problem *problem, struct box box, struct path *path);

/* anchors.c. A good path where no line need be unique. It serves only as a lower bound. */
struct path chain_seeds(struct job *job, struct sequence rows, struct sequence columns);

/* The long runs of equal rows, as ascending half-open ranges. */
struct runs {
    uint32_t *starts, *ends;
    size_t count;
    size_t max_matches; /* the longest match list of any */
    uint32_t *deque;    /* that many entries, for `sweep_run` */
};

struct graph {
    struct sequence rows, columns;
    size_t id_count;

    /* Each id's match list: the columns that hold it, ascending. Read them with `matchlist`. */
    uint32_t *starts, *matchlists;

    /* A frequent id also has a match mask, with a bit for each column. `mask_of` is the mask's
       index, or 0 for none. Mask 0 is the union of the others. */
    uint16_t *mask_of;
    uint64_t *masks;
    size_t mask_words, mask_count;

    struct runs runs;

    /* A reversed graph has its own masks, runs and `matchlists`, and shares the rest. */
    bool is_reversed;
};

/* bit_parallel_lcs.c. A reversed graph is only for `bit_parallel_pass`; reverse it last. */
void graph_add_masks(struct job *job, struct graph *graph);
struct graph graph_reverse(struct job *job, const struct graph *graph);

static inline size_t occurrences(const struct graph *graph, uint32_t id)
{
    return graph->starts[id + 1] - graph->starts[id];
}

static inline const uint32_t *matchlist(const struct graph *graph, uint32_t id)
{
    return graph->matchlists +
           (graph->is_reversed ? graph->columns.count - graph->starts[id + 1] : graph->starts[id]);
}

/* A branchless binary search, since the comparisons are unpredictable. */
static inline const uint32_t *lower_bound(const uint32_t *columns, size_t count, size_t column)
{
    while (count > 1) {
        size_t half = count / 2;

        columns += columns[half - 1] < column ? half : 0;
        count -= half;
    }
    return columns + (count > 0 && *columns < column);
}

/* run_length.c. The estimate counts a long run of rows as a short one. */
uint64_t estimate_cells(struct job *job, struct sequence rows, struct sequence columns);
struct runs find_runs(struct job *job, const struct graph *graph);
struct runs reverse_runs(struct job *job, struct runs runs, size_t rows);

/* The row that halves the work of these rows. Given two or more, each half has at least one. */
size_t middle_row(const struct runs *runs, size_t row, size_t row_end);

/* Advance `bits` by `rows` equal rows that match these `count` columns, and return how much the LCS
   length grows. Words from `*top` on are all ones, before and after. */
size_t sweep_run(struct job *job, uint64_t *bits, size_t *top, size_t rows, const uint32_t *matches,
                 size_t count, uint32_t *deque);

/* hunt_szymanski.c. Returns the LCS length, and stores the column of each row that is in the LCS in
   `alignment`, which is NULL or all UNMATCHED. `pairs` is the number of matches in the graph. */
size_t hunt_szymanski_lcs(struct job *job, const struct graph *graph, size_t pairs,
                          uint32_t *alignment);

/* hirschberg.c. The same, given the length `min_length` of some common subsequence. */
size_t banded_lcs(struct job *job, struct graph *graph, size_t min_length, uint32_t *alignment);

/* bit_parallel_lcs.c. One pass over the rows of a box, up to `stop_row`. */
struct pass {
    const struct graph *graph;
    struct box box;
    size_t stop_row;
    size_t width;   /* of the band: paths with more unmatched rows than this are ignored */
    double weight;  /* this pass's fraction of the job's progress */
    uint64_t *bits; /* out, `mask_words` long: zero at each column where the LCS length grows */
    bool has_path;  /* out: false if no path fits the band, and then `bits` means nothing */
    bool used_runs; /* out */
};

void bit_parallel_pass(struct job *job, void *pass);

/* How much the LCS length grows over these columns. */
size_t count_zeros(const uint64_t *bits, size_t column, size_t column_end);

#endif
