/*
 * The bit-parallel search for a longest common subsequence, held to a band.
 *
 * One row of the classic table is kept as a bit for each column: clear where the row's value steps
 * up. Taking in the next row moves each step down to the first match in the flat stretch below it,
 * and the first match above the highest step adds a new one.
 *
 * A path that may leave only `slack` rows without a partner cannot pass through a cell whose value
 * is further than that behind the row number, nor through one with too few columns left. Those
 * cells are skipped. What is left still describes real paths, so a length is never too high, and it
 * is exact if the best path keeps within the slack.
 *
 * Behind the best path through similar files, nearly every column is a step, and the few flat ones
 * soon come to rest on rare lines. Frequent lines can change nothing there, so they skip it too.
 */
#include "grid.h"

/* The edges of the band move once in this many rows. */
#define ROWS_AT_ONCE 64
#define EFFORT_PER_ROW 8

#define FLAT UINT64_MAX

/* Positions are in words. */
struct band {
    uint64_t *bits;
    size_t low;   /* words below this one no longer change */
    size_t awake; /* below this word, no frequent line is in a flat column */
    size_t top;   /* words from this one on are flat */
    size_t high;  /* no step is added from this word on */
    size_t steps, steps_below_low;
};

static inline size_t group_floor(size_t word)
{
    return word / GROUP_WORDS * GROUP_WORDS;
}

static inline size_t group_ceiling(size_t word)
{
    return group_floor(word + GROUP_WORDS - 1);
}

static inline void take_masked_row(struct band *band, const struct kernels *kernels,
                                   const uint64_t *mask)
{
    size_t end = group_ceiling(band->top), start = min_size(band->awake, end);

    if (kernels->advance_row(band->bits + start, mask + start, end - start)) {
        band->steps++;
    } else {
        /* All is flat from here on, so only the first match counts. */
        for (size_t word = end; word < band->high; word++) {
            if (mask[word]) {
                band->bits[word] = ~(mask[word] & -mask[word]);
                band->top = word + 1;
                band->steps++;
                return;
            }
        }
    }
    while (end > band->low && band->bits[end - 1] == FLAT) {
        end--;
    }
    band->top = end;
}

/* The same sum as for a mask, done only in the words that a match or its carry touches. */
static inline void take_listed_row(struct band *band, const uint32_t *places, size_t count,
                                   const uint64_t *frequent)
{
    const uint32_t *end = places + count;
    uint64_t *bits = band->bits;
    size_t next_column = band->low * 64;

    if (count > 1) {
        places = first_not_below(places, count, next_column);
    }
    for (; places < end; places++) {
        size_t word = *places / 64, step_word = word;
        uint64_t match = (uint64_t)1 << *places % 64;

        if (word >= band->high) {
            return;
        }
        if (*places < next_column || !(bits[word] & match)) {
            continue;
        }
        uint64_t steps_above = ~bits[word] & -match;

        while (!steps_above && ++step_word < band->top) {
            steps_above = ~bits[step_word];
        }
        bits[word] ^= match;
        if (!steps_above) {
            band->top = word + 1;
            band->steps++;
            return;
        }
        bits[step_word] |= steps_above & -steps_above;
        if (step_word < band->awake && bits[step_word] & frequent[step_word]) {
            band->awake = group_floor(step_word);
        }
        next_column = step_word * 64 + __builtin_ctzll(steps_above) + 1;
        if (step_word + 1 == band->top && bits[step_word] == FLAT) {
            band->top = word + 1;
        }
    }
}

static void take_rows(struct band *shared_band, const struct kernels *kernels,
                      const struct grid *shared_grid, size_t row, size_t row_end)
{
    /* Copies stay in registers: a write to the bits cannot be a write to them. */
    struct band band = *shared_band;
    const struct grid grid = *shared_grid;

    for (; row < row_end; row++) {
        uint32_t id = grid.rows.ids[grid.is_mirror ? grid.rows.count - 1 - row : row];
        size_t mask = grid.mask_of[id];

        if (mask) {
            take_masked_row(&band, kernels, grid.masks + mask * grid.mask_words);
        } else {
            take_listed_row(&band, places_of(&grid, id), occurrences(&grid, id), grid.masks);
        }
    }
    *shared_band = band;
}

size_t growth(const uint64_t *bits, size_t column, size_t column_end)
{
    size_t steps = 0;

    while (column < column_end) {
        size_t span = min_size(64 - column % 64, column_end - column);

        steps += __builtin_popcountll(~bits[column / 64] >> column % 64 << (64 - span));
        column += span;
    }
    return steps;
}

/* Leave behind the groups of words in which no cell has reached `needed`. */
static void raise_low(struct band *band, size_t first_column, size_t needed)
{
    while (band->low + GROUP_WORDS < band->top) {
        size_t column = max_size(first_column, band->low * 64);
        size_t steps =
            band->steps_below_low + growth(band->bits, column, (band->low + GROUP_WORDS) * 64);

        if (steps >= needed) {
            return;
        }
        band->steps_below_low = steps;
        band->low += GROUP_WORDS;
    }
}

static void raise_awake(struct band *band, const uint64_t *frequent)
{
    size_t word = max_size(band->awake, band->low);

    while (word < band->top && !(band->bits[word] & frequent[word])) {
        word++;
    }
    band->awake = group_floor(word);
}

static struct band open_band(uint64_t *bits, struct box box)
{
    size_t first = box.column / 64, low = group_floor(first);

    /* Columns before the box are given steps, which no match can move. Columns after it may take
       part, since nothing flows down from them. */
    memset(bits + low, 0, (first - low) * sizeof *bits);
    memset(bits + first, 0xFF, (group_ceiling(box.column_end / 64 + 1) - first) * sizeof *bits);
    bits[first] <<= box.column % 64;
    return (struct band){.bits = bits, .low = low, .awake = low, .top = first + 1};
}

void run_sweep(struct job *job, void *argument)
{
    struct sweep *sweep = argument;
    struct box box = sweep->box;
    struct band band = open_band(sweep->bits, box);
    size_t rows = box.row_end - box.row, columns = box.column_end - box.column;
    size_t spare_columns = columns + sweep->slack - rows;
    double done_before = job->done;

    sweep->has_survivor = true;
    for (size_t row = box.row; row < sweep->stop_row && sweep->has_survivor;) {
        size_t count = min_size(ROWS_AT_ONCE, sweep->stop_row - row);
        size_t reach = min_size(columns, band.steps + count + spare_columns);

        band.high = (box.column + reach) / 64 + 1;
        take_rows(&band, job->kernels, sweep->grid, row, row + count);
        row += count;
        if (row - box.row > sweep->slack) {
            size_t needed = row - box.row - sweep->slack;

            sweep->has_survivor = band.steps >= needed;
            raise_low(&band, box.column, needed);
        }
        raise_awake(&band, sweep->grid->masks);
        job->done = done_before + sweep->share * (row - box.row) / (sweep->stop_row - box.row);
        job_spend(job, count * (EFFORT_PER_ROW + band.high - band.low));
    }
}
