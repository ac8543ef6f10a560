/* Index the columns by id, so that a row finds its matches without looking at the others. */
#include "grid.h"

/* A row with matches in more than one column out of this many is faster done with a mask. */
#define MASK_DENSITY 512

/* Masks are held to this much memory, except that a few are allowed however long they are. */
#define MASK_BYTES ((size_t)12 << 20)
#define FEWEST_MASKS 32

/* An id this rare is quick enough from its list, even in a small grid. */
#define RARE_COLUMNS 2

struct grid grid_new(struct job *job, struct sequence rows, struct sequence columns,
                     size_t id_count)
{
    uint32_t *first = job_take_zeroed(job, id_count + 2, sizeof *first);
    uint32_t *places = job_take(job, columns.count, sizeof *places);

    /* A counting sort. Counts start two entries up, and filling the places moves them down one. */
    for (size_t column = 0; column < columns.count; column++) {
        first[columns.ids[column] + 2]++;
    }
    job_spend(job, columns.count);
    for (size_t id = 2; id < id_count + 2; id++) {
        first[id] += first[id - 1];
    }
    for (size_t column = 0; column < columns.count; column++) {
        places[first[columns.ids[column] + 1]++] = column;
    }
    job_spend(job, columns.count);
    return (struct grid){rows, columns, id_count, first, places, NULL, NULL, 0};
}

void grid_add_masks(struct job *job, struct grid *grid)
{
    size_t words = (grid->columns.count / 64 / GROUP_WORDS + 1) * GROUP_WORDS, count = 0;
    size_t affordable = max_size(FEWEST_MASKS, MASK_BYTES / sizeof *grid->masks / words);
    size_t rare = max_size(RARE_COLUMNS, grid->columns.count / min_size(MASK_DENSITY, affordable));

    grid->mask_words = words;
    grid->mask_of = job_take(job, grid->id_count, sizeof *grid->mask_of);
    for (size_t id = 0; id < grid->id_count; id++) {
        grid->mask_of[id] = occurrences(grid, id) > rare ? ++count : 0;
    }
    grid->masks = job_take_zeroed(job, count * words, sizeof *grid->masks);
    for (size_t id = 0; id < grid->id_count; id++) {
        if (grid->mask_of[id]) {
            uint64_t *mask = grid->masks + (grid->mask_of[id] - 1) * words;

            for (size_t at = grid->first[id]; at < grid->first[id + 1]; at++) {
                mask[grid->places[at] / 64] |= (uint64_t)1 << grid->places[at] % 64;
            }
            job_spend(job, occurrences(grid, id));
        }
    }
}

static struct sequence reversed(struct job *job, struct sequence sequence)
{
    uint32_t *ids = job_take(job, sequence.count, sizeof *ids);

    for (size_t at = 0; at < sequence.count; at++) {
        ids[at] = sequence.ids[sequence.count - 1 - at];
    }
    job_spend(job, sequence.count);
    return (struct sequence){ids, sequence.count};
}

struct grid grid_reversed(struct job *job, const struct grid *grid)
{
    struct sequence rows = reversed(job, grid->rows), columns = reversed(job, grid->columns);
    struct grid mirror = grid_new(job, rows, columns, grid->id_count);

    grid_add_masks(job, &mirror);
    return mirror;
}
