/*
 * LCS with one side run-length encoded. A run of equal rows advances the bit vector of
 * bit_parallel_lcs.c in one sweep over the columns, however long it is. If all rows are in runs,
 * the search costs O(runs * columns), and less when zeros and matches are few. That is the bound of
 * Liu, Wang and Lee, "Finding a Longest Common Subsequence between a Run-Length-Encoded String and
 * an Uncompressed String" (2008), but not their recurrence: sharing the bit vector lets the other
 * rows take the usual step, and keeps the band and Hirschberg's method.
 *
 * The usual step is an addition, and k rows are k additions, each with its own carry. Do them a
 * column at a time, so that the column's bit goes through all k rows in turn:
 *
 *   - At a match, each row swaps its carry with the bit. The carries are a shift register: the bit
 *     enters, and the one that entered k matches earlier leaves and takes its place.
 *   - Elsewhere a 1-bit changes nothing. A zero becomes a one and clears the first row's carry that
 *     is set, which is the newest. If none is set, it stays.
 *
 * So the set carries form a deque, and each match or zero is O(1). Each carry that is left at the
 * end adds one to the LCS length.
 */
#include "lcs.h"

/* A shorter run seldom repays the test of whether to sweep it. Small test inputs need less. */
#define MIN_RUN 16
#define FORCED_MIN_RUN 4

/* Any row costs about as much as this many more columns would. */
#define ROW_OVERHEAD_COLUMNS 4096

/* A sweep seldom costs more than this many rows taken one by one. */
#define MAX_RUN_STEPS 256

struct run {
    size_t start, end;
};

static size_t min_run(const struct job *job)
{
    return job->request->search == SEARCH_ANY ? MIN_RUN : FORCED_MIN_RUN;
}

/* The first long run from `from` on, or an empty one. Any such run spans two probes. */
static struct run next_run(struct job *job, struct sequence side, size_t from)
{
    size_t shortest = min_run(job), stride = shortest / 2;

    for (size_t at = from; at + stride < side.count; at += stride) {
        job_tick(job, stride);
        if (side.ids[at] != side.ids[at + stride]) {
            continue;
        }
        struct run run = {at, at + 1};

        while (run.start > from && side.ids[run.start - 1] == side.ids[at]) {
            run.start--;
        }
        while (run.end < side.count && side.ids[run.end] == side.ids[at]) {
            run.end++;
        }
        if (run.end - run.start >= shortest) {
            return run;
        }
    }
    return (struct run){0};
}

uint64_t estimate_cells(struct job *job, struct sequence rows, struct sequence columns)
{
    uint64_t steps = rows.count;

    for (struct run run = {0}; (run = next_run(job, rows, run.end)).end > 0;) {
        steps -= run.end - run.start - min_run(job);
    }
    return steps * (columns.count + (job->request->search == SEARCH_ANY) * ROW_OVERHEAD_COLUMNS);
}

static struct runs runs_new(struct job *job, size_t capacity, size_t max_matches)
{
    return (struct runs){.starts = job_alloc(job, capacity, sizeof(uint32_t)),
                         .ends = job_alloc(job, capacity, sizeof(uint32_t)),
                         .max_matches = max_matches};
}

struct runs find_runs(struct job *job, const struct graph *graph)
{
    struct runs runs = runs_new(job, graph->rows.count / min_run(job), 0);

    for (struct run run = {0}; (run = next_run(job, graph->rows, run.end)).end > 0;) {
        runs.starts[runs.count] = run.start;
        runs.ends[runs.count++] = run.end;
        runs.max_matches =
            max_size(runs.max_matches, occurrences(graph, graph->rows.ids[run.start]));
    }
    runs.deque = job_alloc(job, runs.max_matches, sizeof *runs.deque);
    return runs;
}

struct runs reverse_runs(struct job *job, struct runs runs, size_t rows)
{
    struct runs reversed = runs_new(job, runs.count, runs.max_matches);

    for (size_t at = runs.count; at-- > 0; reversed.count++) {
        reversed.starts[reversed.count] = rows - runs.ends[at];
        reversed.ends[reversed.count] = rows - runs.starts[at];
    }
    reversed.deque = job_alloc(job, runs.max_matches, sizeof *reversed.deque);
    return reversed;
}

static size_t steps_saved(const struct runs *runs, size_t at, size_t row, size_t row_end)
{
    size_t rows = min_size(runs->ends[at], row_end) - max_size(runs->starts[at], row);

    return rows - min_size(rows, MAX_RUN_STEPS);
}

size_t middle_row(const struct runs *runs, size_t row, size_t row_end)
{
    size_t first = lower_bound(runs->ends, runs->count, row) - runs->ends, steps = row_end - row;

    for (size_t at = first; at < runs->count && runs->starts[at] < row_end; at++) {
        steps -= steps_saved(runs, at, row, row_end);
    }
    size_t middle = row + steps / 2;

    for (size_t at = first; at < runs->count && runs->starts[at] < middle; at++) {
        size_t saved = steps_saved(runs, at, row, row_end), start = max_size(runs->starts[at], row);

        if (saved > 0 && middle < start + MAX_RUN_STEPS) {
            return middle + (uint64_t)saved * (middle - start) / MAX_RUN_STEPS;
        }
        middle += saved;
    }
    return middle;
}

/* Turn the first `count` zeros of these columns into ones. Returns how many there were. */
static inline size_t fill_zeros(uint64_t *bits, size_t column, size_t column_end, size_t count)
{
    if (count == 0 || column >= column_end) {
        return 0;
    }
    size_t word = column / 64, last = (column_end - 1) / 64, filled = 0;
    uint64_t zeros = ~bits[word] & UINT64_MAX << column % 64;

    for (;; zeros = ~bits[++word]) {
        while (!zeros && word < last) {
            zeros = ~bits[++word];
        }
        zeros &= word == last ? UINT64_MAX >> (63 - (column_end - 1) % 64) : UINT64_MAX;
        for (; zeros && filled < count; zeros &= zeros - 1, filled++) {
            bits[word] |= zeros & -zeros;
        }
        if (filled == count || word == last) {
            return filled;
        }
    }
}

size_t sweep_run(struct job *job, uint64_t *bits, size_t *top, size_t rows, const uint32_t *matches,
                 size_t count, uint32_t *deque)
{
    /* For each carry that is set, oldest first: the index of the match at which it entered. */
    size_t head = 0, tail = 0;
    size_t column = 0, zeros_end = *top * 64;

    /* Past the last zero, a full register only shifts ones in and out. */
    for (size_t at = 0; at < count && (column < zeros_end || tail - head < rows); at++) {
        size_t match = matches[at];

        tail -= fill_zeros(bits, column, min_size(match, zeros_end), tail - head);
        uint64_t enters = bits[match / 64] >> match % 64 & 1;
        uint64_t leaves = head < tail && deque[head] + rows == at;

        bits[match / 64] ^= (enters ^ leaves) << match % 64;
        deque[tail] = at;
        tail += enters;
        head += leaves;
        column = match + 1;
        job_tick_line(job, at);
    }
    tail -= fill_zeros(bits, column, zeros_end, tail - head);
    *top = max_size(*top, (column + 63) / 64);
    return tail - head;
}
