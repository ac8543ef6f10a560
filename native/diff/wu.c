/*
 * The O(NP) search of Wu, Manber, Myers and Miller, run on raw bytes. It hashes nothing and passes
 * over unchanged lines at the speed of memory, so it wins when edits are few. Its cost grows with
 * the square of their number, so it works to a budget.
 *
 * Side `a` has no more lines than side `b`. A diagonal holds the points where the line number in
 * `b` leads that in `a` by the same amount, and round p finds the furthest point on each that can
 * be reached by giving up p lines of `a`.
 */
#include "stages.h"

/* The budget is in steps, each of which tries one diagonal. It is about what interning and the
   later searches would spend on the same input. */
#define LINES_PER_STEP 2
#define LEAST_STEPS 256

/* Passing over this many equal bytes takes as long as a step. It adds up in repetitive text. */
#define BYTES_PER_STEP 256
#define EFFORT_PER_STEP 16

/* After this share of the budget, the pace so far predicts the whole cost. Edits come in clusters,
   so the search goes on unless the prediction is over by a wide margin. */
#define TRIAL_SHARE 32
#define PREDICTION_MARGIN 4

/* Stands in for "no budget" when a test asks for this search. */
#define FORCED_STEPS ((size_t)1 << 20)

/* Equal lines that a path passed over. The first entry is an empty one, where all paths start. */
struct snake {
    uint32_t a_start, a_end, b_start, b_end;
    uint32_t previous;
};

struct point {
    int64_t b; /* UNREACHED until the diagonal is tried */
    uint32_t a;
    uint32_t last_snake;
};

static const struct point UNREACHED = {.b = -1};

struct search {
    struct job *job;
    struct text a, b;
    struct point *furthest; /* by diagonal, which may be negative */
    size_t steps, budget;
    size_t reach; /* the most bytes of both sides that any path has passed */
    struct snake *snakes;
    size_t snake_count;
};

static inline void slide(struct search *search, struct point *point)
{
    struct run run =
        common_prefix(search->job, text_from(search->a, point->a), text_from(search->b, point->b));

    if (run.lines == 0) {
        return;
    }
    if (search->snakes) {
        search->snakes[search->snake_count] = (struct snake){
            point->a, point->a + run.a_size, point->b, point->b + run.b_size, point->last_snake};
        point->last_snake = search->snake_count++;
    }
    point->a += run.a_size;
    point->b += run.b_size;
    search->reach = max_size(search->reach, point->a + point->b);
    search->steps += run.a_size / BYTES_PER_STEP;
}

/* Enter a diagonal from the better of its neighbours. Offsets order points as line numbers do. */
static inline bool step(struct search *search, ptrdiff_t diagonal)
{
    const struct kernels *kernels = search->job->kernels;
    struct point below = search->furthest[diagonal - 1], above = search->furthest[diagonal + 1];
    struct point point;
    size_t skipped;

    if (above.b > below.b) {
        point = above;
        point.a = kernels->line_end(search->a, above.a);
        skipped = point.a - above.a;
    } else {
        point = below;
        point.b = kernels->line_end(search->b, below.b);
        skipped = point.b - below.b;
    }
    slide(search, &point);
    search->furthest[diagonal] = point;
    search->steps += 1 + skipped / BYTES_PER_STEP;
    job_spend(search->job, EFFORT_PER_STEP + skipped / BYTES_PER_EFFORT);
    return search->steps < search->budget;
}

/* Returns false if the budget ran out. `lead` is the diagonal on which both sides end. */
static bool run_round(struct search *search, ptrdiff_t round, ptrdiff_t lead)
{
    search->furthest[-round - 1] = search->furthest[lead + round + 1] = UNREACHED;
    for (ptrdiff_t diagonal = -round; diagonal < lead; diagonal++) {
        if (!step(search, diagonal)) {
            return false;
        }
    }
    for (ptrdiff_t diagonal = lead + round; diagonal >= lead; diagonal--) {
        if (!step(search, diagonal)) {
            return false;
        }
    }
    return true;
}

static bool run_first_round(struct search *search, ptrdiff_t lead)
{
    search->furthest[-1] = UNREACHED;
    search->furthest[0] = (struct point){0};
    slide(search, &search->furthest[0]);
    search->furthest[1] = UNREACHED;
    for (ptrdiff_t diagonal = 1; diagonal <= lead; diagonal++) {
        search->furthest[diagonal + 1] = UNREACHED;
        if (!step(search, diagonal)) {
            return false;
        }
    }
    return true;
}

static bool looks_hopeless(const struct search *search)
{
    double share = (double)search->reach / (search->a.size + search->b.size);

    return search->job->request->search != SEARCH_WU &&
           search->steps > LEAST_STEPS + search->budget / TRIAL_SHARE &&
           search->steps > PREDICTION_MARGIN * share * share * search->budget;
}

/* How many lines of `a` have no partner, or -1 if that is too costly to find out. */
static ptrdiff_t find_path(struct search *search, ptrdiff_t lead, ptrdiff_t last_round)
{
    const struct point *goal = &search->furthest[lead];
    ptrdiff_t round = 0;

    if (!run_first_round(search, lead)) {
        return -1;
    }
    while (goal->a < search->a.size || (size_t)goal->b < search->b.size) {
        if (++round > last_round || looks_hopeless(search) || !run_round(search, round, lead)) {
            return -1;
        }
    }
    return round;
}

/* The changes are the gaps between the snakes of the winning path. */
static void trace_path(struct search *search, uint32_t last, bool a_is_old, struct script *script)
{
    struct snake *snakes = search->snakes;
    size_t count = 1;

    for (uint32_t at = last; at != 0; at = snakes[at].previous) {
        count++;
    }
    struct change *gaps = job_take(search->job, count, sizeof *gaps);
    uint32_t a_end = search->a.size, b_end = search->b.size;

    for (size_t at = last, gap = count; gap-- > 0; at = snakes[at].previous) {
        uint32_t a_start = snakes[at].a_end, b_start = snakes[at].b_end;

        gaps[gap] = a_is_old ? (struct change){a_start, a_end, b_start, b_end}
                             : (struct change){b_start, b_end, a_start, a_end};
        a_end = snakes[at].a_start;
        b_end = snakes[at].b_start;
    }
    script->changes = gaps;
    for (size_t gap = 0; gap < count; gap++) {
        add_change(script, gaps[gap]);
    }
}

bool search_bytes(struct job *job, struct side old, struct side new, struct script *script)
{
    bool a_is_old = old.lines <= new.lines;
    struct side a = a_is_old ? old : new, b = a_is_old ? new : old;
    size_t lead = b.lines - a.lines, most_steps = LEAST_STEPS + b.lines / LINES_PER_STEP;

    if (job->request->search == SEARCH_WU) {
        most_steps = FORCED_STEPS;
    }
    if (lead >= most_steps) {
        return false;
    }
    struct search search = {.job = job, .a = a.text, .b = b.text, .snake_count = 1};
    struct arena mark = job->arena;
    size_t last_round = 0;

    /* Round p takes lead + 2p + 1 steps. */
    while (last_round < a.lines && (last_round + 1) * (lead + last_round + 1) < most_steps) {
        last_round++;
    }
    search.budget = most_steps + (a.text.size + b.text.size) / BYTES_PER_STEP;
    search.furthest = job_take(job, lead + 2 * last_round + 3, sizeof *search.furthest);
    search.furthest += last_round + 1;
    if (job->wants_patch) {
        search.snakes = job_take(job, search.budget + 2, sizeof *search.snakes);
        search.snakes[0] = (struct snake){0};
    }
    ptrdiff_t given_up = find_path(&search, lead, last_round);

    if (given_up < 0) {
        arena_rewind(&job->arena, mark);
        return false;
    }
    script->common_lines = a.lines - given_up;
    if (job->wants_patch) {
        trace_path(&search, search.furthest[lead].last_snake, a_is_old, script);
    }
    job->result->search = SEARCH_WU;
    return true;
}
