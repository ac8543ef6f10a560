/*
 * The O(NP) search of Wu, Manber, Myers and Miller, run on raw bytes. It hashes nothing and passes
 * over unchanged lines at the speed of memory, so it wins when edits are few. Its cost grows with
 * the square of their number, so it works to a budget.
 *
 * A diagonal holds the points where the new line number leads the old by the same amount. Edits
 * that head for the diagonal `lead` are free, and round p finds the furthest point on each diagonal
 * that p edits the other way can reach. All paths to one diagonal pay alike, so the first to reach
 * the end of both texts is a shortest one, even if `lead` is not where they end.
 */
#include "stages.h"

/* The budget is in steps, each of which tries one diagonal. Interning and the later searches cost
   about a step for this many bytes of input. */
#define INPUT_BYTES_PER_STEP 64
#define LEAST_STEPS 256

/* Passing over this many bytes takes as long as a step. It adds up in repetitive text. */
#define PASSED_BYTES_PER_STEP 256
#define EFFORT_PER_STEP 16

/* After this share of the budget, the pace so far predicts the whole cost. Edits come in clusters,
   so the search goes on unless the prediction is over by a wide margin. */
#define TRIAL_SHARE 64
#define PREDICTION_MARGIN 4

/* A few very long lines, as in a minified file, take many steps but say nothing of the pace. */
#define TRIAL_DIAGONALS 8

/* Stands in for "no budget" when a test asks for this search. */
#define FORCED_STEPS ((size_t)1 << 20)

/* Every diagonal reads from its own place, which is more streams than a CPU will follow. */
#define PREFETCH_BYTES 128

/* Equal lines that a path passed over. The first entry is an empty one, where all paths start. */
struct snake {
    uint32_t old_start, old_end, new_start, new_end;
    uint32_t previous;
};

/* A line as a step sees it. Equal lines have equal marks, so most steps compare no bytes. */
struct line {
    uint32_t start, end, mark;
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
    ptrdiff_t lead;
    struct point *furthest; /* by diagonal, which may be negative */
    size_t steps, budget;
    size_t reach; /* the most bytes of both texts that any path has passed */

    bool has_arrived;
    ptrdiff_t last_diagonal;
    struct snake *snakes; /* only for a patch */
    size_t snake_count;
};

/* The mark mixes the size with a few bytes from the start, the middle and the end. */
static inline struct line line_from(const struct job *job, struct text text, size_t start)
{
    uint32_t bound[] = {start, job->kernels->line_end(text, start)};
    struct text line = line_at(text, bound, true);
    uint64_t mark = line.size;

    __builtin_prefetch(text.data + min_size(bound[1] + PREFETCH_BYTES, text.size));
    if (line.size >= sizeof mark) {
        size_t last = line.size - sizeof mark;

        mark += load_word(line.data) + 3 * load_word(line.data + last / 2) +
                5 * load_word(line.data + last);
    }
    return (struct line){bound[0], bound[1], mark ^ mark >> 32};
}

static inline void charge(struct search *search, size_t passed_bytes)
{
    search->steps += passed_bytes / PASSED_BYTES_PER_STEP;
    job_spend(search->job, EFFORT_PER_STEP + passed_bytes / BYTES_PER_EFFORT);
}

static void move_to(struct search *search, struct point *point, size_t old, size_t new)
{
    point->old = line_from(search->job, search->old, old);
    point->new = line_from(search->job, search->new, new);
    point->is_reached = true;
    charge(search, point->old.end - old + point->new.end - new);
}

static void slide(struct search *search, struct point *point, ptrdiff_t diagonal)
{
    size_t old = point->old.start, new = point->new.start;
    struct run run =
        common_prefix(search->job, text_from(search->old, old), text_from(search->new, new));

    if (run.lines > 0) {
        if (search->snakes) {
            search->snakes[search->snake_count] =
                (struct snake){old, old + run.a_size, new, new + run.b_size, point->last_snake};
            point->last_snake = search->snake_count++;
        }
        old += run.a_size;
        new += run.b_size;
        move_to(search, point, old, new);
    }
    search->reach = max_size(search->reach, old + new);
    search->steps += (run.a_size + run.partial) / PASSED_BYTES_PER_STEP;
    search->has_arrived = old == search->old.size && new == search->new.size;
    search->last_diagonal = diagonal;
}

/* Offsets order points as line numbers do. */
static inline size_t progress(const struct point *point)
{
    return (size_t)point->new.start + point->is_reached;
}

/* Enter a diagonal from the better of its neighbours. Returns whether to go on. */
static inline bool step(struct search *search, ptrdiff_t diagonal)
{
    struct point *point = &search->furthest[diagonal];
    bool removes = progress(point + 1) > progress(point - 1);
    const struct point *from = removes ? point + 1 : point - 1;
    struct line skipped = removes ? from->old : from->new;

    /* A neighbour at the end of a text is better placed than anything on this diagonal. One that
       was never reached has no line to skip either. */
    if (skipped.start == skipped.end) {
        return true;
    }
    struct line next = line_from(search->job, removes ? search->old : search->new, skipped.end);

    *point = *from;
    *(removes ? &point->old : &point->new) = next;
    if (next.mark == (removes ? from->new : from->old).mark) {
        slide(search, point, diagonal);
    }
    search->steps++;
    charge(search, next.end - next.start);
    return search->steps < search->budget && !search->has_arrived;
}

/* Work inward from both sides, so that each step builds on the free edit before it. */
static bool run_round(struct search *search, ptrdiff_t lowest, ptrdiff_t highest)
{
    search->furthest[lowest - 1] = search->furthest[highest + 1] = UNREACHED;
    for (ptrdiff_t diagonal = lowest; diagonal < search->lead; diagonal++) {
        if (!step(search, diagonal)) {
            return false;
        }
    }
    for (ptrdiff_t diagonal = highest; diagonal >= search->lead; diagonal--) {
        if (!step(search, diagonal)) {
            return false;
        }
    }
    return true;
}

static bool looks_hopeless(const struct search *search, ptrdiff_t diagonals)
{
    double share = search->reach / ((double)search->old.size + search->new.size);

    return search->job->request->search != SEARCH_WU && diagonals > TRIAL_DIAGONALS &&
           search->steps > LEAST_STEPS + search->budget / TRIAL_SHARE &&
           search->steps > PREDICTION_MARGIN * share * share * search->budget;
}

/* Returns the last round that it ran. */
static ptrdiff_t run_rounds(struct search *search, ptrdiff_t most_rounds)
{
    ptrdiff_t lowest = search->lead < 0 ? search->lead : 0, highest = search->lead - lowest;
    ptrdiff_t round = 0;

    search->furthest =
        job_take(search->job, highest - lowest + 2 * most_rounds + 3, sizeof UNREACHED);
    search->furthest += most_rounds + 1 - lowest;
    for (ptrdiff_t diagonal = lowest; diagonal <= highest; diagonal++) {
        search->furthest[diagonal] = UNREACHED;
    }
    move_to(search, search->furthest, 0, 0);
    while (run_round(search, lowest - round, highest + round) && round < most_rounds &&
           !looks_hopeless(search, highest - lowest + 2 * round)) {
        round++;
    }
    return round;
}

/* The changes are the gaps between the snakes of the path that arrived. */
static void trace_path(const struct search *search, struct script *script)
{
    const struct snake *snakes = search->snakes;
    size_t last = search->furthest[search->last_diagonal].last_snake, count = 1;

    for (size_t at = last; at != 0; at = snakes[at].previous) {
        count++;
    }
    struct change *gaps = job_take(search->job, count, sizeof *gaps);
    uint32_t old_end = search->old.size, new_end = search->new.size;

    for (size_t at = last, gap = count; gap-- > 0; at = snakes[at].previous) {
        gaps[gap] = (struct change){snakes[at].old_end, old_end, snakes[at].new_end, new_end};
        old_end = snakes[at].old_start;
        new_end = snakes[at].new_start;
    }
    script->changes = gaps;
    for (size_t gap = 0; gap < count; gap++) {
        add_change(script, gaps[gap]);
    }
}

static size_t distance(ptrdiff_t a, ptrdiff_t b)
{
    return a > b ? a - b : b - a;
}

bool search_bytes(struct job *job, struct text old, struct text new, ptrdiff_t lead,
                  struct script *script)
{
    struct search search = {job, old, new, lead, .snake_count = 1};
    struct arena mark = job->arena;
    size_t most_rounds = 0;

    search.budget = job->request->search == SEARCH_WU
                        ? FORCED_STEPS
                        : LEAST_STEPS + ((uint64_t)old.size + new.size) / INPUT_BYTES_PER_STEP;
    if (distance(lead, 0) >= search.budget) {
        return false;
    }
    /* Round p tries |lead| + 2p + 1 diagonals. */
    while (most_rounds * (distance(lead, 0) + most_rounds) < search.budget) {
        most_rounds++;
    }
    if (job->wants_patch) {
        search.snakes = job_take(job, search.budget + 1, sizeof *search.snakes);
        search.snakes[0] = (struct snake){0};
    }
    size_t round = run_rounds(&search, most_rounds);

    if (!search.has_arrived) {
        arena_rewind(&job->arena, mark);
        return false;
    }
    size_t edits = distance(lead, 0) + 2 * round - distance(lead, search.last_diagonal);

    script->added = (edits + search.last_diagonal) / 2;
    script->removed = edits - script->added;
    if (job->wants_patch) {
        trace_path(&search, script);
    }
    job->result->search = SEARCH_WU;
    return true;
}
