/*
 * Finds matches that are certain to be in an LCS, so that no search has to visit them. Runs in each
 * round of `find_lcs`, in O(n + s log n) time for n lines and s snakes.
 *
 * An anchor is a row that matches only one column. As in patience diff, the anchors are chained
 * into a path, but here a match is kept only with a proof. A detour from the path gains at most the
 * rows that the path left unmatched there, and loses every anchor that the path had there. So keep
 * a running bound on the gain: plus one for an unmatched row, and minus one, down to zero, for an
 * anchor. Where it is zero from above and from below, no detour gains and the match is proven. A
 * poor path proves fewer matches, but never a wrong one.
 *
 * Where every line repeats there are no anchors, but a block of lines may still occur only once.
 * `chain_seeds` chains the snakes through such blocks, as sequence aligners chain k-mer seeds. That
 * proves no match, but any path is a lower bound on the LCS length, and so limits the band.
 */
#include "lcs.h"

/* If snakes average fewer rows than this, the lines are shuffled and nothing would be proven. */
#define ROWS_PER_SNAKE 8

/* The start may be worse than the rest, so it gets this fraction of the snake budget in advance. */
#define HEAD_START_DIVISOR 16
#define MIN_SNAKES 16

#define TICKS_PER_SNAKE 128

/* A seed is this many lines, a power of two: enough to be rare among millions even with two kinds
   of line. A snake of twice this length always holds one. Small test inputs need shorter seeds. */
#define SEED_LINES 32
#define FORCED_SEED_LINES 4

/* Seeds that share a slot displace each other, and with this many slots each, few do. */
#define SLOTS_PER_SEED 2

/* The base of the Karp-Rabin fingerprint, modulo 2^64. A collision can only weaken the bound. */
#define FINGERPRINT_BASE 0x9E3779B97F4A7C15u

#define REPEATED_SEED UINT32_MAX

/* A snake, as the end of the longest path that leads to it. Link 0 is the empty path. */
struct link {
    struct snake snake;
    uint32_t previous, matches;
};

/* `best` is a Fenwick tree over the columns: of the links that start there, the longest path. If no
   snake is shorter than 2^`shift`, that many columns share an entry, which saves memory. */
struct links {
    struct link *all;
    size_t count;
    uint32_t *best;
    struct box box;
    unsigned shift;
};

static inline size_t entries_before(const struct links *links, size_t column)
{
    return (column - links->box.column) >> links->shift;
}

static uint32_t best_before(const struct links *links, size_t column)
{
    uint32_t best = 0;

    for (size_t at = entries_before(links, column); at > 0; at &= at - 1) {
        best =
            links->all[links->best[at]].matches > links->all[best].matches ? links->best[at] : best;
    }
    return best;
}

static void add_link(struct links *links, struct snake snake)
{
    uint32_t previous = best_before(links, snake.column);
    uint32_t matches = links->all[previous].matches + snake.length;
    size_t entries = entries_before(links, links->box.column_end);

    for (size_t at = entries_before(links, snake.column) + 1;
         at <= entries && links->all[links->best[at]].matches < matches; at += at & -at) {
        links->best[at] = links->count;
    }
    links->all[links->count++] = (struct link){snake, previous, matches};
}

static size_t max_snakes(struct box box, size_t row)
{
    return MIN_SNAKES +
           (row - box.row + (box.row_end - box.row) / HEAD_START_DIVISOR) / ROWS_PER_SNAKE;
}

/* Link the snake through this cell, within `box`, and move the top of the box below it. */
static void link_snake_at(struct job *job, const struct problem *problem, struct links *links,
                          struct box *box, size_t row, size_t column)
{
    size_t before = suffix_length(problem, (struct box){box->row, row, box->column, column});
    size_t after = prefix_length(problem, (struct box){row, box->row_end, column, box->column_end});

    add_link(links, (struct snake){row - before, column - before, before + after});
    job_tick(job, TICKS_PER_SNAKE + before + after);
    box->row = row + after;
}

/* Link the snakes that contain an anchor. Returns false if there are too many. */
static bool link_snakes(struct job *job, const struct problem *problem, struct links *links)
{
    struct box box = links->box;

    for (size_t row = box.row; row < box.row_end; row++) {
        size_t column = problem->rows.ids[row];

        job_tick_line(job, row);
        if (problem->is_repeated[column] || column < box.column || column >= box.column_end) {
            continue;
        }
        if (links->count > max_snakes(links->box, row)) {
            return false;
        }
        link_snake_at(job, problem, links, &box, row, column);
        row = box.row - 1;
    }
    return true;
}

static struct links links_new(struct job *job, struct box box, size_t snakes, unsigned shift)
{
    struct links links = {
        .best = job_calloc(job, ((box.column_end - box.column) >> shift) + 1, sizeof *links.best),
        .all = job_alloc(job, snakes + 1, sizeof *links.all),
        .count = 1,
        .box = box,
        .shift = shift,
    };

    links.all[0] = (struct link){0};
    return links;
}

static struct path longest_path(struct job *job, const struct links *links)
{
    struct snake *buffer = job_alloc(job, links->count, sizeof *buffer);
    struct path path = {.snakes = buffer + links->count};
    size_t column_end = links->box.column_end;

    for (size_t at = best_before(links, column_end); at != 0; at = links->all[at].previous) {
        struct snake snake = links->all[at].snake;

        /* Snakes never share a row, but one may overlap the columns of the next. */
        snake.length = min_size(snake.length, column_end - snake.column);
        column_end = snake.column;
        *--path.snakes = snake;
        path.count++;
        path.matches += snake.length;
    }
    return path;
}

struct path chain_anchors(struct job *job, const struct problem *problem, struct box box)
{
    struct links links = links_new(job, box, max_snakes(box, box.row_end), 0);

    return link_snakes(job, problem, &links) ? longest_path(job, &links) : (struct path){0};
}

/* The columns in consecutive blocks of `lines`, by fingerprint. */
struct seeds {
    size_t lines, slot_count;
    struct seed {
        uint32_t check;
        uint32_t column_end; /* 0 in an empty slot, or REPEATED_SEED */
    } *slots;
};

static inline uint64_t fingerprint(const uint32_t *ids, size_t count)
{
    uint64_t sum = 0;

    for (size_t at = 0; at < count; at++) {
        sum = (sum + ids[at]) * FINGERPRINT_BASE;
    }
    return sum;
}

static inline struct seed *seed_slot(struct seeds seeds, uint64_t print)
{
    return seeds.slots + ((print >> 32) * seeds.slot_count >> 32);
}

static struct seeds index_seeds(struct job *job, struct sequence columns)
{
    size_t lines = job->request->search == SEARCH_ANY ? SEED_LINES : FORCED_SEED_LINES;
    size_t slot_count = columns.count / lines * SLOTS_PER_SEED + 1;
    struct seeds seeds = {lines, slot_count, job_calloc(job, slot_count, sizeof *seeds.slots)};

    for (size_t end = lines; end <= columns.count; end += lines) {
        uint64_t print = fingerprint(columns.ids + end - lines, lines);
        struct seed *slot = seed_slot(seeds, print);
        bool is_repeated = slot->column_end != 0 && slot->check == (uint32_t)print;

        if (slot->column_end != REPEATED_SEED) {
            *slot = (struct seed){print, is_repeated ? REPEATED_SEED : end};
        }
        job_tick(job, lines);
    }
    return seeds;
}

/* Roll a fingerprint down the rows to the first seed. Returns its cells, or an empty box. */
static struct box next_seed(struct job *job, const struct problem *problem, struct seeds seeds,
                            struct box box)
{
    const uint32_t *ids = problem->rows.ids;
    uint64_t print = 0, oldest_weight = 1;

    for (size_t at = 0; at < seeds.lines; at++) {
        oldest_weight *= FINGERPRINT_BASE;
    }
    for (size_t end = box.row + 1; end <= box.row_end; end++) {
        print = (print + ids[end - 1]) * FINGERPRINT_BASE;
        if (end - box.row < seeds.lines) {
            continue;
        }
        struct seed seed = *seed_slot(seeds, print);
        struct box cells = {end - seeds.lines, end, seed.column_end - seeds.lines, seed.column_end};

        if (seed.check == (uint32_t)print && seed.column_end != 0 &&
            seed.column_end != REPEATED_SEED && prefix_length(problem, cells) == seeds.lines) {
            return cells;
        }
        print -= ids[cells.row] * oldest_weight;
        job_tick_line(job, end);
    }
    return (struct box){0};
}

struct path chain_seeds(struct job *job, struct sequence rows, struct sequence columns)
{
    struct problem problem = {.rows = rows, .columns = columns};
    struct box box = {0, rows.count, 0, columns.count};
    struct seeds seeds = index_seeds(job, columns);
    struct box seed = next_seed(job, &problem, seeds, box);

    if (seed.row_end == 0) {
        return (struct path){0};
    }
    struct links links =
        links_new(job, box, rows.count / seeds.lines, __builtin_ctzll(seeds.lines));

    for (; seed.row_end > 0; seed = next_seed(job, &problem, seeds, box)) {
        link_snake_at(job, &problem, &links, &box, seed.row, seed.column);
    }
    return longest_path(job, &links);
}

/* The rows needed, from `row` by `step`, for anchors to bring `gain` to zero; at most `length`. */
static size_t cancel_gain(const struct problem *problem, size_t *gain, size_t row, ptrdiff_t step,
                          size_t length)
{
    size_t rows = 0;

    for (; *gain > 0 && rows < length; rows++, row += step) {
        *gain -= !problem->is_repeated[problem->rows.ids[row]];
    }
    return rows;
}

void keep_proven(struct job *job, const struct problem *problem, struct box box, struct path *path)
{
    uint32_t *unproven_below = job_alloc(job, path->count, sizeof *unproven_below);
    size_t gain = 0, kept = 0;

    for (size_t at = path->count; at-- > 0;) {
        struct snake snake = path->snakes[at];

        gain += box.row_end - (snake.row + snake.length);
        unproven_below[at] =
            cancel_gain(problem, &gain, snake.row + snake.length - 1, -1, snake.length);
        box.row_end = snake.row;
    }
    gain = path->matches = 0;
    for (size_t at = 0; at < path->count; at++) {
        struct snake snake = path->snakes[at];

        gain += snake.row - box.row;
        box.row = snake.row + snake.length;
        size_t unproven_above = cancel_gain(problem, &gain, snake.row, 1, snake.length);

        if (unproven_above + unproven_below[at] < snake.length) {
            size_t length = snake.length - unproven_above - unproven_below[at];

            path->snakes[kept++] =
                (struct snake){snake.row + unproven_above, snake.column + unproven_above, length};
            path->matches += length;
        }
        job_tick(job, snake.length);
    }
    path->count = kept;
}
