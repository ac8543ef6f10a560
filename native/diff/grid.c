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
        job_pace(job, column);
    }
    for (size_t id = 2; id < id_count + 2; id++) {
        first[id] += first[id - 1];
    }
    for (size_t column = 0; column < columns.count; column++) {
        places[first[columns.ids[column] + 1]++] = column;
        job_pace(job, column);
    }
    return (struct grid){rows, columns, id_count, .first = first, .places = places};
}

static void fill_masks(struct job *job, struct grid *grid)
{
    grid->masks =
        job_take_zeroed(job, (grid->mask_count + 1) * grid->mask_words, sizeof *grid->masks);
    for (size_t id = 0; id < grid->id_count; id++) {
        if (grid->mask_of[id]) {
            uint64_t *mask = grid->masks + grid->mask_of[id] * grid->mask_words;
            const uint32_t *place = places_of(grid, id), *end = place + occurrences(grid, id);

            for (; place < end; place++) {
                mask[*place / 64] |= (uint64_t)1 << *place % 64;
            }
            for (size_t word = 0; word < grid->mask_words; word++) {
                grid->masks[word] |= mask[word];
            }
            job_spend(job, occurrences(grid, id) + grid->mask_words);
        }
    }
}

void grid_add_masks(struct job *job, struct grid *grid)
{
    size_t words = (grid->columns.count / 64 / GROUP_WORDS + 1) * GROUP_WORDS, count = 0;
    size_t affordable = max_size(FEWEST_MASKS, MASK_BYTES / sizeof *grid->masks / words);
    size_t rare = max_size(RARE_COLUMNS, grid->columns.count / min_size(MASK_DENSITY, affordable));

    grid->mask_of = job_take(job, grid->id_count, sizeof *grid->mask_of);
    for (size_t id = 0; id < grid->id_count; id++) {
        grid->mask_of[id] = occurrences(grid, id) > rare ? ++count : 0;
    }
    grid->mask_words = words;
    grid->mask_count = count;
    fill_masks(job, grid);
}

struct grid grid_mirror(struct job *job, const struct grid *grid)
{
    size_t columns = grid->columns.count;
    struct grid mirror = *grid;

    mirror.is_mirror = true;
    mirror.places = job_take(job, columns, sizeof *mirror.places);
    for (size_t at = 0; at < columns; at++) {
        mirror.places[at] = columns - 1 - grid->places[columns - 1 - at];
    }
    job_spend(job, columns);
    fill_masks(job, &mirror);
    return mirror;
}
