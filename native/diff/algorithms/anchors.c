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
 */
#include "lcs.h"

/* If snakes average fewer rows than this, the lines are shuffled and nothing would be proven. */
#define ROWS_PER_SNAKE 8

/* The start may be worse than the rest, so it gets this fraction of the snake budget in advance. */
#define HEAD_START_DIVISOR 16
#define MIN_SNAKES 16

#define TICKS_PER_SNAKE 128

/* A snake, as the end of the longest path that leads to it. Link 0 is the empty path. */
struct link {
    struct snake snake;
    uint32_t previous, matches;
};

/* `best` is a Fenwick tree over the columns: of the links that start there, the longest path. */
struct links {
    struct link *all;
    size_t count;
    uint32_t *best;
    struct box box;
};

static uint32_t best_before(const struct links *links, size_t column)
{
    uint32_t best = 0;

    for (size_t at = column - links->box.column; at > 0; at &= at - 1) {
        best =
            links->all[links->best[at]].matches > links->all[best].matches ? links->best[at] : best;
    }
    return best;
}

static void add_link(struct links *links, struct snake snake)
{
    uint32_t previous = best_before(links, snake.column);
    uint32_t matches = links->all[previous].matches + snake.length;
    size_t columns = links->box.column_end - links->box.column;

    for (size_t at = snake.column - links->box.column + 1;
         at <= columns && links->all[links->best[at]].matches < matches; at += at & -at) {
        links->best[at] = links->count;
    }
    links->all[links->count++] = (struct link){snake, previous, matches};
}

static size_t max_snakes(struct box box, size_t row)
{
    return MIN_SNAKES +
           (row - box.row + (box.row_end - box.row) / HEAD_START_DIVISOR) / ROWS_PER_SNAKE;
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
        size_t before = suffix_length(problem, (struct box){box.row, row, box.column, column});
        size_t after =
            prefix_length(problem, (struct box){row, box.row_end, column, box.column_end});

        add_link(links, (struct snake){row - before, column - before, before + after});
        job_tick(job, TICKS_PER_SNAKE + before + after);
        box.row = row + after;
        row = box.row - 1;
    }
    return true;
}

struct path chain_anchors(struct job *job, const struct problem *problem, struct box box)
{
    struct links links = {
        .best = job_calloc(job, box.column_end - box.column + 1, sizeof *links.best),
        .all = job_alloc(job, max_snakes(box, box.row_end) + 1, sizeof *links.all),
        .count = 1,
        .box = box,
    };

    links.all[0] = (struct link){0};
    if (!link_snakes(job, problem, &links)) {
        return (struct path){0};
    }
    struct snake *buffer = job_alloc(job, links.count, sizeof *buffer);
    struct path path = {.snakes = buffer + links.count};
    size_t column_end = box.column_end;

    for (size_t at = best_before(&links, column_end); at != 0; at = links.all[at].previous) {
        struct snake snake = links.all[at].snake;

        /* Snakes never share a row, but one may overlap the columns of the next. */
        snake.length = min_size(snake.length, column_end - snake.column);
        column_end = snake.column;
        *--path.snakes = snake;
        path.count++;
        path.matches += snake.length;
    }
    return path;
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
