/*
 * Bit-parallel LCS length in a band: Crochemore, Iliopoulos, Pinzon and Reid, "A Fast and Practical
 * Bit-Vector Algorithm for the Longest Common Subsequence Problem" (2001), and Hyyro, "Bit-Parallel
 * LCS-length Computation Revisited" (2004). The last resort, driven by hirschberg.c. A pass costs
 * O(rows * band columns / 64), so this is the quadratic case.
 *
 * One row of the dynamic-programming table is a bit vector, zero at each column where the LCS
 * length grows. The next row moves each zero down to the first match in the 1-bits directly below
 * it, and the first match above the highest zero adds a zero.
 *
 * A path with at most `width` unmatched rows cannot pass through a cell whose value is further than
 * that behind the row number, nor one with too few columns left. Those cells are skipped. The rest
 * still describe real paths, so a length is never too high, and is exact if an LCS fits the band.
 *
 * Behind the best path through similar files, nearly every bit is zero, and soon the few 1-bits are
 * all on rare lines. Frequent lines can change nothing there, so their masks skip it too.
 *
 * A run of equal rows goes to run_length.c whenever one sweep there is cheaper than its rows here.
 */
#include "lcs.h"

/* A row that matches more than one column in this many is faster with a mask than with its list. */
#define MASK_DENSITY 512

/* Masks get this much memory in all, except that a few are allowed however long they are. */
#define MASK_BYTES ((size_t)12 << 20)
#define MIN_MASKS 32

/* An id this rare is fast enough from its match list, even in a small graph. */
#define RARE_COLUMNS 2

/* The edges of the band move once in this many rows. */
#define ROWS_PER_BATCH 64
#define TICKS_PER_ROW 8

/* Costs, in the time that a mask takes for one word with the widest kernel. A sweep pays for each
   word of the band, and for each zero and match in it. */
#define MASK_ROW_COST 32
#define LIST_MATCH_COST 8
#define SWEEP_COST 1024
#define SWEEP_WORD_COST 4
#define SWEEP_BIT_COST 48

#define ALL_ONES UINT64_MAX

/* Positions are word indexes. `length` is the number of zeros, which is the LCS length so far. */
struct band {
    uint64_t *bits;
    size_t low;      /* words below this one no longer change */
    size_t mask_low; /* below this word, no column of a frequent line has a 1-bit */
    size_t top;      /* words from this one on are all ones */
    size_t high;     /* no zero is added from this word on */
    size_t length, length_below_low;
};

static void fill_masks(struct job *job, struct graph *graph)
{
    graph->masks =
        job_calloc(job, (graph->mask_count + 1) * graph->mask_words, sizeof *graph->masks);
    for (size_t id = 0; id < graph->id_count; id++) {
        if (graph->mask_of[id]) {
            uint64_t *mask = graph->masks + graph->mask_of[id] * graph->mask_words;
            const uint32_t *column = matchlist(graph, id), *end = column + occurrences(graph, id);

            for (; column < end; column++) {
                mask[*column / 64] |= (uint64_t)1 << *column % 64;
            }
            for (size_t word = 0; word < graph->mask_words; word++) {
                graph->masks[word] |= mask[word];
            }
            job_tick(job, occurrences(graph, id) + graph->mask_words);
        }
    }
}

void graph_add_masks(struct job *job, struct graph *graph)
{
    size_t words = (graph->columns.count / 64 / VECTOR_WORDS + 1) * VECTOR_WORDS, count = 0;
    size_t affordable = max_size(MIN_MASKS, MASK_BYTES / sizeof *graph->masks / words);
    size_t rare = max_size(RARE_COLUMNS, graph->columns.count / min_size(MASK_DENSITY, affordable));

    graph->mask_of = job_alloc(job, graph->id_count, sizeof *graph->mask_of);
    for (size_t id = 0; id < graph->id_count; id++) {
        graph->mask_of[id] = occurrences(graph, id) > rare ? ++count : 0;
    }
    graph->mask_words = words;
    graph->mask_count = count;
    fill_masks(job, graph);
}

struct graph graph_reverse(struct job *job, const struct graph *graph)
{
    size_t columns = graph->columns.count;
    struct graph reversed = *graph;

    reversed.is_reversed = true;
    reversed.matchlists = job_alloc(job, columns, sizeof *reversed.matchlists);
    for (size_t at = 0; at < columns; at++) {
        reversed.matchlists[at] = columns - 1 - graph->matchlists[columns - 1 - at];
    }
    job_tick(job, columns);
    fill_masks(job, &reversed);
    reversed.runs = reverse_runs(job, graph->runs, graph->rows.count);
    return reversed;
}

static inline size_t vector_floor(size_t word)
{
    return word / VECTOR_WORDS * VECTOR_WORDS;
}

static inline size_t vector_ceiling(size_t word)
{
    return vector_floor(word + VECTOR_WORDS - 1);
}

static inline void advance_by_mask(struct band *band, const struct kernels *kernels,
                                   const uint64_t *mask)
{
    size_t end = vector_ceiling(band->top), start = min_size(band->mask_low, end);

    if (kernels->lcs_next_row(band->bits + start, mask + start, end - start)) {
        band->length++;
    } else {
        /* There are only 1-bits from here on, so only the first match counts. */
        for (size_t word = end; word < band->high; word++) {
            if (mask[word]) {
                band->bits[word] = ~(mask[word] & -mask[word]);
                band->top = word + 1;
                band->length++;
                return;
            }
        }
    }
    while (end > band->low && band->bits[end - 1] == ALL_ONES) {
        end--;
    }
    band->top = end;
}

/* The same update from a match list, only in the words that a match or its carry touches. */
static inline void advance_by_list(struct band *band, const uint32_t *list, size_t count,
                                   const uint64_t *frequent)
{
    const uint32_t *end = list + count;
    uint64_t *bits = band->bits;
    size_t next_column = band->low * 64;

    if (count > 1) {
        list = lower_bound(list, count, next_column);
    }
    for (; list < end; list++) {
        size_t word = *list / 64, zero_word = word;
        uint64_t match = (uint64_t)1 << *list % 64;

        if (word >= band->high) {
            return;
        }
        if (*list < next_column || !(bits[word] & match)) {
            continue;
        }
        uint64_t zeros_above = ~bits[word] & -match;

        while (!zeros_above && ++zero_word < band->top) {
            zeros_above = ~bits[zero_word];
        }
        bits[word] ^= match;
        if (!zeros_above) {
            band->top = word + 1;
            band->length++;
            return;
        }
        bits[zero_word] |= zeros_above & -zeros_above;
        if (zero_word < band->mask_low && bits[zero_word] & frequent[zero_word]) {
            band->mask_low = vector_floor(zero_word);
        }
        next_column = zero_word * 64 + __builtin_ctzll(zeros_above) + 1;
        if (zero_word + 1 == band->top && bits[zero_word] == ALL_ONES) {
            band->top = word + 1;
        }
    }
}

static inline uint32_t row_id(const struct graph *graph, size_t row)
{
    return graph->rows.ids[graph->is_reversed ? graph->rows.count - 1 - row : row];
}

static void advance_rows(struct band *shared_band, const struct kernels *kernels,
                         const struct graph *shared_graph, size_t row, size_t row_end)
{
    /* Local copies stay in registers, since a write to the bits cannot alias them. */
    struct band band = *shared_band;
    const struct graph graph = *shared_graph;

    for (; row < row_end; row++) {
        uint32_t id = row_id(&graph, row);
        size_t mask = graph.mask_of[id];

        if (mask) {
            advance_by_mask(&band, kernels, graph.masks + mask * graph.mask_words);
        } else {
            advance_by_list(&band, matchlist(&graph, id), occurrences(&graph, id), graph.masks);
        }
    }
    *shared_band = band;
}

/* The part of a match list that lies in a range of words. */
struct matches {
    const uint32_t *columns;
    size_t count;
};

static struct matches matches_in(const struct graph *graph, uint32_t id, size_t word,
                                 size_t word_end)
{
    const uint32_t *list = matchlist(graph, id), *end = list + occurrences(graph, id);
    const uint32_t *first = lower_bound(list, end - list, word * 64);

    return (struct matches){first, lower_bound(first, end - first, word_end * 64) - first};
}

static bool is_worth_a_sweep(const struct band *band, const struct graph *graph, uint32_t id,
                             uint64_t rows)
{
    uint64_t sweep = SWEEP_COST + (uint64_t)(band->top - band->low) * SWEEP_WORD_COST +
                     (band->length - band->length_below_low + rows) * SWEEP_BIT_COST;
    uint64_t by_mask = rows * (MASK_ROW_COST + band->top - min_size(band->mask_low, band->top));
    uint64_t by_list = rows * LIST_MATCH_COST;

    /* Counting the matches takes two binary searches, so first see whether they could matter. */
    if (sweep >= (graph->mask_of[id] ? by_mask : by_list * occurrences(graph, id))) {
        return false;
    }
    uint64_t matches = matches_in(graph, id, band->low, band->top).count;

    return sweep + matches * SWEEP_BIT_COST < (graph->mask_of[id] ? by_mask : by_list * matches);
}

static void advance_run(struct job *job, struct band *band, const struct graph *graph, uint32_t id,
                        size_t rows)
{
    struct matches matches = matches_in(graph, id, band->low, band->high);

    band->length += sweep_run(job, band->bits, &band->top, rows, matches.columns, matches.count,
                              graph->runs.deque);
    while (band->top > band->low && band->bits[band->top - 1] == ALL_ONES) {
        band->top--;
    }
    band->mask_low = band->low;
    job_tick(job, matches.count + band->length - band->length_below_low);
}

/* The rows between two moves of the band's edges: a run to sweep, or a few to take one by one. */
struct batch {
    size_t rows;
    bool is_run;
};

/* `*run` is a cursor into the graph's runs, and only moves forward. */
static struct batch next_batch(const struct job *job, const struct pass *pass,
                               const struct band *band, size_t row, size_t *run)
{
    const struct runs *runs = &pass->graph->runs;
    size_t batch_end = min_size(row + ROWS_PER_BATCH, pass->stop_row);

    while (*run < runs->count && runs->ends[*run] <= row) {
        ++*run;
    }
    for (size_t at = *run; at < runs->count && runs->starts[at] < batch_end; at++) {
        size_t start = max_size(runs->starts[at], row);
        size_t rows = min_size(runs->ends[at], pass->stop_row) - start;

        if (job->request->search != SEARCH_ANY ||
            is_worth_a_sweep(band, pass->graph, row_id(pass->graph, start), rows)) {
            return start == row ? (struct batch){rows, true} : (struct batch){start - row, false};
        }
    }
    return (struct batch){batch_end - row, false};
}

size_t count_zeros(const uint64_t *bits, size_t column, size_t column_end)
{
    size_t length = 0;

    while (column < column_end) {
        size_t span = min_size(64 - column % 64, column_end - column);

        length += __builtin_popcountll(~bits[column / 64] >> column % 64 << (64 - span));
        column += span;
    }
    return length;
}

/* Move `low` past the vectors in which no cell has reached the length `needed`. */
static void raise_low(struct band *band, size_t first_column, size_t needed)
{
    while (band->low + VECTOR_WORDS < band->top) {
        size_t column = max_size(first_column, band->low * 64);
        size_t length = band->length_below_low +
                        count_zeros(band->bits, column, (band->low + VECTOR_WORDS) * 64);

        if (length >= needed) {
            return;
        }
        band->length_below_low = length;
        band->low += VECTOR_WORDS;
    }
}

static void raise_mask_low(struct band *band, const uint64_t *frequent)
{
    size_t word = max_size(band->mask_low, band->low);

    while (word < band->top && !(band->bits[word] & frequent[word])) {
        word++;
    }
    band->mask_low = vector_floor(word);
}

static struct band band_new(uint64_t *bits, struct box box)
{
    size_t first = box.column / 64, low = vector_floor(first);

    /* Columns before the box get zeros, which no match can move. Columns after it may take part,
       since carries only go up. */
    memset(bits + low, 0, (first - low) * sizeof *bits);
    memset(bits + first, 0xFF, (vector_ceiling(box.column_end / 64 + 1) - first) * sizeof *bits);
    bits[first] <<= box.column % 64;
    return (struct band){.bits = bits, .low = low, .mask_low = low, .top = first + 1};
}

void bit_parallel_pass(struct job *job, void *argument)
{
    struct pass *pass = argument;
    struct box box = pass->box;
    struct band band = band_new(pass->bits, box);
    size_t rows = box.row_end - box.row, columns = box.column_end - box.column;
    size_t spare_columns = columns + pass->width - rows;
    const struct runs *runs = &pass->graph->runs;
    size_t run = lower_bound(runs->ends, runs->count, box.row) - runs->ends;
    double progress_before = job->progress;

    pass->has_path = true;
    for (size_t row = box.row; row < pass->stop_row && pass->has_path;) {
        struct batch batch = next_batch(job, pass, &band, row, &run);
        size_t count = batch.rows;
        size_t reach = min_size(columns, band.length + count + spare_columns);

        band.high = (box.column + reach) / 64 + 1;
        if (batch.is_run) {
            advance_run(job, &band, pass->graph, row_id(pass->graph, row), count);
            pass->used_runs = true;
        } else {
            advance_rows(&band, job->kernels, pass->graph, row, row + count);
        }
        row += count;
        if (row - box.row > pass->width) {
            size_t needed = row - box.row - pass->width;

            pass->has_path = band.length >= needed;
            raise_low(&band, box.column, needed);
        }
        raise_mask_low(&band, pass->graph->masks);
        job->progress =
            progress_before + pass->weight * (row - box.row) / (pass->stop_row - box.row);
        job_tick(job, (batch.is_run ? 1 : count) * (TICKS_PER_ROW + band.high - band.low));
    }
}
