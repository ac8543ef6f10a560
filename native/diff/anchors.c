/*
 * Find matches that a longest common subsequence is sure to have, so that no search need see them.
 *
 * An anchor is a row that matches only one column. Take any path. A detour from it gains at most
 * the rows that the path left alone on the way, and loses every anchor that the path had there. So
 * count each row left alone as a debt, which each anchor pays off by one. Where nothing is owed
 * from above or from below, no detour gains, and the path's match is settled. A poor path settles
 * less, but never wrongly.
 */
#include "grid.h"

/* Stretches shorter than this on average mean that the order is lost, and nothing would settle. */
#define ROWS_PER_STRETCH 8

/* The start may be worse than the rest, so it is allowed this share of the whole's stretches. */
#define START_SHARE 16
#define LEAST_STRETCHES 16

#define EFFORT_PER_STRETCH 128

/* A stretch, as the end of the best path that leads to it. Link 0 is the empty path. */
struct link {
    struct stretch stretch;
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

static void add_link(struct links *links, struct stretch stretch)
{
    uint32_t previous = best_before(links, stretch.column);
    uint32_t matches = links->all[previous].matches + stretch.length;
    size_t columns = links->box.column_end - links->box.column;

    for (size_t at = stretch.column - links->box.column + 1;
         at <= columns && links->all[links->best[at]].matches < matches; at += at & -at) {
        links->best[at] = links->count;
    }
    links->all[links->count++] = (struct link){stretch, previous, matches};
}

static size_t most_stretches(struct box box, size_t row)
{
    return LEAST_STRETCHES +
           (row - box.row + (box.row_end - box.row) / START_SHARE) / ROWS_PER_STRETCH;
}

/* Link the stretches that hold an anchor. Returns false if there are too many. */
static bool link_stretches(struct job *job, const struct pair *pair, struct links *links)
{
    struct box box = links->box;

    for (size_t row = box.row; row < box.row_end; row++) {
        size_t column = pair->rows.ids[row];

        job_pace(job, row);
        if (pair->is_repeated[column] || column < box.column || column >= box.column_end) {
            continue;
        }
        if (links->count > most_stretches(links->box, row)) {
            return false;
        }
        size_t before = matches_at_end(pair, (struct box){box.row, row, box.column, column});
        size_t after =
            matches_at_start(pair, (struct box){row, box.row_end, column, box.column_end});

        add_link(links, (struct stretch){row - before, column - before, before + after});
        job_spend(job, EFFORT_PER_STRETCH + before + after);
        box.row = row + after;
        row = box.row - 1;
    }
    return true;
}

struct path anchored_path(struct job *job, const struct pair *pair, struct box box)
{
    struct links links = {
        .best = job_take_zeroed(job, box.column_end - box.column + 1, sizeof *links.best),
        .all = job_take(job, most_stretches(box, box.row_end) + 1, sizeof *links.all),
        .count = 1,
        .box = box,
    };

    links.all[0] = (struct link){0};
    if (!link_stretches(job, pair, &links)) {
        return (struct path){0};
    }
    struct stretch *room = job_take(job, links.count, sizeof *room);
    struct path path = {.stretches = room + links.count};
    size_t column_end = box.column_end;

    for (size_t at = best_before(&links, column_end); at != 0; at = links.all[at].previous) {
        struct stretch stretch = links.all[at].stretch;

        /* Stretches never share a row, but one may run on into the columns of the next. */
        stretch.length = min_size(stretch.length, column_end - stretch.column);
        column_end = stretch.column;
        *--path.stretches = stretch;
        path.count++;
        path.matches += stretch.length;
    }
    return path;
}

/* How many rows it takes to pay off the debt, going from `row` by `step`, but at most `length`. */
static size_t pay(const struct pair *pair, size_t *debt, size_t row, ptrdiff_t step, size_t length)
{
    size_t rows = 0;

    for (; *debt > 0 && rows < length; rows++, row += step) {
        *debt -= !pair->is_repeated[pair->rows.ids[row]];
    }
    return rows;
}

void keep_settled(struct job *job, const struct pair *pair, struct box box, struct path *path)
{
    uint32_t *owed_below = job_take(job, path->count, sizeof *owed_below);
    size_t debt = 0, kept = 0;

    for (size_t at = path->count; at-- > 0;) {
        struct stretch stretch = path->stretches[at];

        debt += box.row_end - (stretch.row + stretch.length);
        owed_below[at] = pay(pair, &debt, stretch.row + stretch.length - 1, -1, stretch.length);
        box.row_end = stretch.row;
    }
    debt = path->matches = 0;
    for (size_t at = 0; at < path->count; at++) {
        struct stretch stretch = path->stretches[at];

        debt += stretch.row - box.row;
        box.row = stretch.row + stretch.length;
        size_t owed_above = pay(pair, &debt, stretch.row, 1, stretch.length);

        if (owed_above + owed_below[at] < stretch.length) {
            size_t length = stretch.length - owed_above - owed_below[at];

            path->stretches[kept++] =
                (struct stretch){stretch.row + owed_above, stretch.column + owed_above, length};
            path->matches += length;
        }
        job_spend(job, stretch.length);
    }
    path->count = kept;
}
