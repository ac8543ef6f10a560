/*
 * Wu, Manber, Myers and Miller, "An O(NP) Sequence Comparison Algorithm" (1990), on raw bytes. It
 * hashes nothing and follows snakes (equal lines) at memory speed, so it is tried first and wins
 * when edits are few. Its steps grow with their square, so it gives up at a linear budget.
 *
 * Diagonal k holds the points where the new line number minus the old is k. Edits toward diagonal
 * `delta` are free, and round p finds the furthest point `fp[k]` on each diagonal that p edits in
 * the other direction can reach. All paths to one diagonal are charged alike, so the first to reach
 * the end of both texts is a shortest one, even if `delta` was guessed wrong.
 */
#include "stages.h"

/* The budget is in steps, each of which tries one diagonal. Interning and the later searches cost
   about a step for this many bytes of input. */
#define INPUT_BYTES_PER_STEP 64
#define MIN_STEPS 256

/* Scanning this many bytes takes as long as a step, which adds up in repetitive text. */
#define SNAKE_BYTES_PER_STEP 256
#define TICKS_PER_STEP 16

/* After this fraction of the budget, the rate so far predicts the total cost. Edits come in
   clusters, so the search goes on unless the prediction is over by a wide margin. */
#define SAMPLE_DIVISOR 64
#define PREDICTION_MARGIN 4

/* A few very long lines, as in a minified file, cost many steps but say nothing of the rate. */
#define SAMPLE_DIAGONALS 8

/* The budget when a test forces this search: in effect, none. */
#define FORCED_STEPS ((size_t)1 << 20)

/* Each diagonal reads from its own address: more streams than a hardware prefetcher tracks. */
#define PREFETCH_BYTES 128

/* A snake as byte offsets, linked to the one before it. Entry 0 is empty, and starts every path. */
struct byte_snake {
    uint32_t old_start, old_end, new_start, new_end;
    uint32_t lines, previous;
};

/* Equal lines have equal fingerprints, so most steps compare no bytes. */
struct line {
    uint32_t start, end, fingerprint;
};

struct point {
    struct line old, new;
    uint32_t last_snake;
    bool is_reached;
};

static const struct point UNREACHED = {0};

struct search {
    struct job *job;
    struct text old, new;
    ptrdiff_t delta;
    struct point *fp; /* the furthest point, by diagonal, which may be negative */
    size_t steps, budget;
    size_t max_scanned; /* the most bytes of both texts that any path has passed */

    bool is_finished;
    ptrdiff_t last_diagonal;
    struct byte_snake *snakes; /* only for a patch */
    size_t snake_count;
};

/* The fingerprint mixes the size with a few bytes from the start, the middle and the end. */
static inline struct line line_from(const struct job *job, struct text text, size_t start)
{
    uint32_t offset[] = {start, job->kernels->line_end(text, start)};
    struct text line = line_at(text, offset, true);
    uint64_t fingerprint = line.size;

    __builtin_prefetch(text.data + min_size(offset[1] + PREFETCH_BYTES, text.size));
    if (line.size >= sizeof fingerprint) {
        size_t last = line.size - sizeof fingerprint;

        fingerprint += load_word(line.data) + 3 * load_word(line.data + last / 2) +
                       5 * load_word(line.data + last);
    }
    return (struct line){offset[0], offset[1], fingerprint ^ fingerprint >> 32};
}

static inline void add_cost(struct search *search, size_t bytes)
{
    search->steps += bytes / SNAKE_BYTES_PER_STEP;
    job_tick(search->job, TICKS_PER_STEP + bytes / BYTES_PER_TICK);
}

static void move_to(struct search *search, struct point *point, size_t old, size_t new)
{
    point->old = line_from(search->job, search->old, old);
    point->new = line_from(search->job, search->new, new);
    point->is_reached = true;
    add_cost(search, point->old.end - old + point->new.end - new);
}

static void follow_snake(struct search *search, struct point *point, ptrdiff_t diagonal)
{
    size_t old = point->old.start, new = point->new.start;
    struct prefix prefix =
        common_prefix(search->job, text_from(search->old, old), text_from(search->new, new));

    if (prefix.lines > 0) {
        if (search->snakes) {
            search->snakes[search->snake_count] =
                (struct byte_snake){old,          old + prefix.a_size, new, new + prefix.b_size,
                                    prefix.lines, point->last_snake};
            point->last_snake = search->snake_count++;
        }
        old += prefix.a_size;
        new += prefix.b_size;
        move_to(search, point, old, new);
    }
    search->max_scanned = max_size(search->max_scanned, old + new);
    search->steps += (prefix.a_size + prefix.partial) / SNAKE_BYTES_PER_STEP;
    search->is_finished = old == search->old.size && new == search->new.size;
    search->last_diagonal = diagonal;
}

/* Byte offsets order points as line numbers do. An unreached point comes first. */
static inline size_t position(const struct point *point)
{
    return (size_t)point->new.start + point->is_reached;
}

/* Enter a diagonal from the better of its neighbours. Returns whether to go on. */
static inline bool step(struct search *search, ptrdiff_t diagonal)
{
    struct point *point = &search->fp[diagonal];
    bool removes = position(point + 1) > position(point - 1);
    const struct point *from = removes ? point + 1 : point - 1;
    struct line skipped = removes ? from->old : from->new;

    /* A neighbour at the end of a text is further on than anything on this diagonal. One that was
       never reached has no line to skip either. */
    if (skipped.start == skipped.end) {
        return true;
    }
    struct line next = line_from(search->job, removes ? search->old : search->new, skipped.end);

    *point = *from;
    *(removes ? &point->old : &point->new) = next;
    if (next.fingerprint == (removes ? from->new : from->old).fingerprint) {
        follow_snake(search, point, diagonal);
    }
    search->steps++;
    add_cost(search, next.end - next.start);
    return search->steps < search->budget && !search->is_finished;
}

/* Work inward from both sides, so that each step builds on the free edit before it. */
static bool run_round(struct search *search, ptrdiff_t lowest, ptrdiff_t highest)
{
    search->fp[lowest - 1] = search->fp[highest + 1] = UNREACHED;
    for (ptrdiff_t diagonal = lowest; diagonal < search->delta; diagonal++) {
        if (!step(search, diagonal)) {
            return false;
        }
    }
    for (ptrdiff_t diagonal = highest; diagonal >= search->delta; diagonal--) {
        if (!step(search, diagonal)) {
            return false;
        }
    }
    return true;
}

static bool predicts_overrun(const struct search *search, ptrdiff_t diagonals)
{
    double fraction = search->max_scanned / ((double)search->old.size + search->new.size);

    return search->job->request->search != SEARCH_WU && diagonals > SAMPLE_DIAGONALS &&
           search->steps > MIN_STEPS + search->budget / SAMPLE_DIVISOR &&
           search->steps > PREDICTION_MARGIN * fraction * fraction * search->budget;
}

/* Returns the last p that it tried. */
static ptrdiff_t run_rounds(struct search *search, ptrdiff_t max_p)
{
    ptrdiff_t lowest = search->delta < 0 ? search->delta : 0, highest = search->delta - lowest;
    ptrdiff_t p = 0;

    search->fp = job_alloc(search->job, highest - lowest + 2 * max_p + 3, sizeof UNREACHED);
    search->fp += max_p + 1 - lowest;
    for (ptrdiff_t diagonal = lowest; diagonal <= highest; diagonal++) {
        search->fp[diagonal] = UNREACHED;
    }
    move_to(search, search->fp, 0, 0);
    while (run_round(search, lowest - p, highest + p) && p < max_p &&
           !predicts_overrun(search, highest - lowest + 2 * p)) {
        p++;
    }
    return p;
}

/* The changes are the ranges between the snakes of the path that reached the end. */
static void trace_back(const struct search *search, struct script *script)
{
    const struct byte_snake *snakes = search->snakes;
    size_t last = search->fp[search->last_diagonal].last_snake, count = 1;

    for (size_t at = last; at != 0; at = snakes[at].previous) {
        count++;
    }
    struct change *changes = job_alloc(search->job, count, sizeof *changes);
    uint32_t old_end = search->old.size, new_end = search->new.size;

    for (size_t at = last, index = count; index-- > 0; at = snakes[at].previous) {
        /* For now, `old_line` counts only the snake before the change. */
        changes[index] = (struct change){snakes[at].old_end, old_end, snakes[at].new_end, new_end,
                                         .old_line = snakes[at].lines};
        old_end = snakes[at].old_start;
        new_end = snakes[at].new_start;
    }
    script->changes = changes;
    for (size_t index = 0, old_line = 0; index < count; index++) {
        struct change change = changes[index];

        change.old_line += old_line;
        change.removed =
            count_lines(search->job, slice(search->old, change.old_start, change.old_end));
        change.added =
            count_lines(search->job, slice(search->new, change.new_start, change.new_end));
        old_line = change.old_line + change.removed;
        add_change(script, change);
    }
}

static size_t distance(ptrdiff_t a, ptrdiff_t b)
{
    return a > b ? a - b : b - a;
}

bool wu_diff(struct job *job, struct text old, struct text new, ptrdiff_t delta,
             struct script *script)
{
    struct search search = {job, old, new, delta, .snake_count = 1};
    struct arena mark = job->arena;
    size_t max_p = 0;

    search.budget = job->request->search == SEARCH_WU
                        ? FORCED_STEPS
                        : MIN_STEPS + ((uint64_t)old.size + new.size) / INPUT_BYTES_PER_STEP;
    if (distance(delta, 0) >= search.budget) {
        return false;
    }
    /* Round p tries |lead| + 2p + 1 diagonals. */
    while (max_p * (distance(delta, 0) + max_p) < search.budget) {
        max_p++;
    }
    if (job->wants_patch) {
        search.snakes = job_alloc(job, search.budget + 1, sizeof *search.snakes);
        search.snakes[0] = (struct byte_snake){0};
    }
    size_t p = run_rounds(&search, max_p);

    if (!search.is_finished) {
        arena_rewind(&job->arena, mark);
        return false;
    }
    size_t edits = distance(delta, 0) + 2 * p - distance(delta, search.last_diagonal);

    script->added = (edits + search.last_diagonal) / 2;
    script->removed = edits - script->added;
    if (job->wants_patch) {
        trace_back(&search, script);
    }
    job->result->search = SEARCH_WU;
    return true;
}
