/* Hunt and Szymanski, "A Fast Algorithm for Computing Longest Common Subsequences" (1977). Visits
   only the r matches, in O((r + n) log n) time however the n lines are ordered, and O(r) space for
   a patch. Chosen when few lines repeat: see SPARSE_PAIRS_PER_LINE in lcs.c. */
#include "lcs.h"

#define TICKS_PER_MATCH 16
#define PREFETCH_ROWS 8

struct thresholds {
    const struct graph *graph;
    uint32_t *thresh; /* entry k is the lowest column where a path of k + 1 matches can end */
    size_t longest;
    uint32_t *ranks; /* only for a patch: for each match visited, the longest path it extends */
};

/* A position in the LCS, which is traced back from its end. */
struct position {
    size_t row, column, length;
};

/* The length of the longest path that ends before `column`. */
static inline size_t length_before(const struct thresholds *table, uint32_t column)
{
    if (table->longest == 0 || table->thresh[table->longest - 1] < column) {
        return table->longest;
    }
    return lower_bound(table->thresh, table->longest, column) - table->thresh;
}

/* Finding a row's match list misses the cache twice, since ids come in any order. Unless this is
   inlined, GCC drops the call as having no effect. */
__attribute__((always_inline)) static inline void prefetch_matchlist(const struct graph *graph,
                                                                     size_t row)
{
    if (row + 2 * PREFETCH_ROWS < graph->rows.count) {
        __builtin_prefetch(graph->starts + graph->rows.ids[row + 2 * PREFETCH_ROWS]);
        __builtin_prefetch(matchlist(graph, graph->rows.ids[row + PREFETCH_ROWS]));
    }
}

/* Leaves `ranks` pointing just past the last match. */
static struct thresholds fill_table(struct job *job, const struct graph *graph, uint32_t *ranks)
{
    uint32_t *thresh = job_alloc(job, graph->rows.count, sizeof *thresh);
    struct thresholds table = {graph, thresh, 0, ranks};

    for (size_t row = 0; row < graph->rows.count; row++) {
        const uint32_t *columns = matchlist(graph, graph->rows.ids[row]);
        size_t count = occurrences(graph, graph->rows.ids[row]);

        prefetch_matchlist(graph, row);
        /* From the right, so that no path uses this row twice. */
        for (size_t at = count; at-- > 0;) {
            size_t rank = length_before(&table, columns[at]);

            thresh[rank] = columns[at];
            table.longest += rank == table.longest;
            if (ranks) {
                *table.ranks++ = rank;
            }
        }
        job_tick(job, 1 + count * TICKS_PER_MATCH);
    }
    return table;
}

/* Move to the previous match: the latest of the right rank, in an earlier row and column. */
static inline void trace_back(struct job *job, struct thresholds *table, struct position *cursor)
{
    const struct graph *graph = table->graph;

    for (size_t row = cursor->row; row-- > 0;) {
        const uint32_t *columns = matchlist(graph, graph->rows.ids[row]);
        size_t count = occurrences(graph, graph->rows.ids[row]);

        job_tick_line(job, row);
        table->ranks -= count;
        for (size_t at = 0; at < count; at++) {
            if (table->ranks[count - 1 - at] == cursor->length - 1 &&
                columns[at] < cursor->column) {
                *cursor = (struct position){row, columns[at], cursor->length - 1};
                return;
            }
        }
    }
}

size_t hunt_szymanski_lcs(struct job *job, const struct graph *graph, size_t pairs,
                          uint32_t *alignment)
{
    uint32_t *ranks = alignment ? job_alloc(job, pairs, sizeof *ranks) : NULL;
    struct thresholds table = fill_table(job, graph, ranks);
    struct position cursor = {graph->rows.count, graph->columns.count, table.longest};

    while (alignment && cursor.length > 0) {
        trace_back(job, &table, &cursor);
        alignment[cursor.row] = cursor.column;
    }
    return table.longest;
}
