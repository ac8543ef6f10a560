/* Give equal lines equal numbers. The hash only says where to look: bytes decide. */
#include "stages.h"

/* Lines are looked up this many at a time, so that their slots arrive from memory together. */
#define BATCH_LINES 64

/* Where the texts part, a few lines cost little more than one, and show better where they meet. */
#define LEAST_BATCH_LINES 4

/* Old lines are found and hashed this many at a time, while their bytes are still in the cache. */
#define HASHED_AT_ONCE 512

/* A table at most half full keeps probes short. */
#define SLOTS_PER_LINE 2

/* A shorter run of copied ids is likely chance, and no reason to go back to small batches. */
#define CONVINCING_RUN 4

/* Hashing or looking up a line takes as long as scanning this many bytes. */
#define BYTES_PER_LINE 128

#define NO_LINE SIZE_MAX

/* Finds the first old line with a given content. A slot holds that line's number plus one in its
   low `line_bits`, and as much of its hash as fits above them. */
struct table {
    struct text old;
    size_t lines;
    uint32_t *bounds;
    uint32_t *ids; /* a line's hash, until it gets its id */
    size_t distinct;

    uint32_t *slots;
    size_t size;
    unsigned line_bits;
    bool any_ending;
};

/* The lines of either side that one thread works on. */
struct half {
    const struct table *table;
    struct text text;
    size_t start, line, line_end;
    uint32_t *ids;
};

/* Find and hash `count` lines from `bounds[0]` on. */
static void hash_next(struct job *job, struct text text, uint32_t *bounds, size_t count,
                      uint32_t *hashes)
{
    job->kernels->line_ends(text, bounds[0], bounds + 1, count);
    job->kernels->hash_lines(text, bounds, count, !job->wants_patch, hashes);
    if (job->request->colliding_hash) {
        memset(hashes, 0, count * sizeof *hashes);
    }
    job_spend(job, (count * BYTES_PER_LINE + bounds[count] - bounds[0]) / BYTES_PER_EFFORT);
}

static inline uint32_t *home_slot(const struct table *table, uint32_t hash)
{
    return table->slots + ((uint64_t)hash * table->size >> 32);
}

static inline uint32_t tag_of(const struct table *table, uint32_t hash)
{
    return (uint64_t)hash << table->line_bits;
}

/* NO_LINE for a free slot, and past the last line if the slot was filled under another hash. */
static inline size_t line_in(const struct table *table, uint32_t entry, uint32_t hash)
{
    return entry ? (uint32_t)((entry ^ tag_of(table, hash)) - 1) : NO_LINE;
}

static inline bool equal(struct text a, struct text b)
{
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

/* Endings seldom differ, so they are taken off only if the whole lines do. */
static inline bool is_same_line(const struct table *table, size_t line, struct text text,
                                const uint32_t *bound)
{
    const uint32_t *known = table->bounds + line;

    return equal(line_at(table->old, known, false), line_at(text, bound, false)) ||
           (table->any_ending &&
            equal(line_at(table->old, known, true), line_at(text, bound, true)));
}

static inline uint32_t *next_slot(const struct table *table, uint32_t *slot)
{
    return slot + 1 < table->slots + table->size ? slot + 1 : table->slots;
}

/* The first old line equal to the one at `bound`. Probes from `*slot`, and moves it along. */
static inline size_t look_up(const struct table *table, struct text text, const uint32_t *bound,
                             uint32_t hash, uint32_t **slot)
{
    size_t line;

    while ((line = line_in(table, **slot, hash)) != NO_LINE &&
           !(line < table->lines && is_same_line(table, line, text, bound))) {
        *slot = next_slot(table, *slot);
    }
    return line;
}

static void hash_old_half(struct job *job, void *argument)
{
    const struct half *half = argument;
    uint32_t bounds[1 + HASHED_AT_ONCE + LINE_ENDS_SPILL];

    bounds[0] = half->start;
    for (size_t line = half->line; line < half->line_end; line += HASHED_AT_ONCE) {
        size_t count = min_size(HASHED_AT_ONCE, half->line_end - line);

        hash_next(job, half->text, bounds, count, half->ids + line);
        memcpy(half->table->bounds + line + 1, bounds + 1, count * sizeof *bounds);
        bounds[0] = bounds[count];
    }
}

static void number_old_lines(struct job *job, struct table *shared)
{
    /* A copy stays in registers: a write to a slot cannot be a write to it. */
    struct table table = *shared;

    for (size_t line = 0; line < table.lines; line++) {
        uint32_t hash = table.ids[line], *slot = home_slot(&table, hash);
        size_t first = look_up(&table, table.old, table.bounds + line, hash, &slot);

        if (first == NO_LINE) {
            *slot = tag_of(&table, hash) | (line + 1);
            table.ids[line] = table.distinct++;
        } else {
            table.ids[line] = table.ids[first];
        }
        if (line + BATCH_LINES < table.lines) {
            __builtin_prefetch(home_slot(&table, table.ids[line + BATCH_LINES]));
        }
        job_pace(job, line);
    }
    shared->distinct = table.distinct;
}

/* A lookup waits for the slot, then the line's bounds, then its bytes. Let a batch wait together,
   and note for each line the first slot that is free or has its tag. */
static inline void prefetch_batch(const struct table *table, const uint32_t *hashes, size_t count,
                                  uint32_t **slots)
{
    uint32_t ends[BATCH_LINES]; /* where in `bounds` each line that was found ends */
    size_t found = 0;

    for (size_t i = 0; i < count; i++) {
        slots[i] = home_slot(table, hashes[i]);
        __builtin_prefetch(slots[i]);
    }
    for (size_t i = 0; i < count; i++) {
        size_t line;

        /* NO_LINE wraps round to 0. */
        while ((line = line_in(table, *slots[i], hashes[i])) + 1 > table->lines) {
            slots[i] = next_slot(table, slots[i]);
        }
        __builtin_prefetch(table->bounds + (ends[found] = line + 1));
        found += line != NO_LINE;
    }
    for (size_t i = 0; i < found; i++) {
        __builtin_prefetch(table->old.data + table->bounds[ends[i] - 1]);
        __builtin_prefetch(table->old.data + table->bounds[ends[i]]);
        __builtin_prefetch(table->ids + ends[i] - 1);
    }
}

/* Most new lines just follow the old ones, and their ids are copied. A lookup is needed only where
   the texts part, and it also tells where in the old text to carry on. */
static void number_new_half(struct job *job, void *argument)
{
    const struct half half = *(struct half *)argument;
    const struct table table = *half.table;
    uint32_t bounds[1 + BATCH_LINES + LINE_ENDS_SPILL], hashes[BATCH_LINES], *slots[BATCH_LINES];
    size_t old_line = 0, batch = LEAST_BATCH_LINES;

    bounds[0] = half.start;
    for (size_t line = half.line; line < half.line_end;) {
        size_t count = min_size(batch, half.line_end - line), next = 0;

        hash_next(job, half.text, bounds, count, hashes);
        prefetch_batch(&table, hashes, count, slots);
        for (size_t i = 0; i < count; i++) {
            size_t first = look_up(&table, half.text, bounds + i, hashes[i], &slots[i]);

            half.ids[line++] = first == NO_LINE ? table.distinct : table.ids[first];

            /* Of the last few lines, the one first seen latest is likely the rarest. */
            next = count - i > LEAST_BATCH_LINES || first == NO_LINE
                       ? next
                       : max_size(next, first + count - i);
        }
        old_line = min_size(next ? next : old_line + count, table.lines);
        struct run run = common_prefix(job, text_from(table.old, table.bounds[old_line]),
                                       text_from(half.text, bounds[count]));
        size_t copied = min_size(run.lines, min_size(table.lines - old_line, half.line_end - line));

        memcpy(half.ids + line, table.ids + old_line, copied * sizeof *half.ids);
        line += copied;
        old_line += copied;
        bounds[0] = bounds[count] + run.b_size;
        batch = copied >= CONVINCING_RUN ? LEAST_BATCH_LINES : min_size(2 * batch, BATCH_LINES);
    }
}

static void by_halves(struct job *job, task work, const struct table *table, struct side side,
                      uint32_t *ids)
{
    size_t middle_line = side.lines_before_middle;
    struct half first = {table, slice(side.text, 0, side.middle), 0, 0, middle_line, ids};
    struct half second = {table, side.text, side.middle, middle_line, side.lines, ids};

    job_both(job, work, &first, &second,
             job_is_large(job, side.text.size + side.lines * BYTES_PER_LINE));
}

size_t intern(struct job *job, struct side old, struct side new, uint32_t *old_ids,
              uint32_t *new_ids)
{
    struct arena mark = job->arena;
    struct table table = {
        .old = old.text,
        .lines = old.lines,
        .bounds = job_take(job, old.lines + 1, sizeof *table.bounds),
        .ids = old_ids,
        .size = old.lines < UINT32_MAX / SLOTS_PER_LINE ? old.lines * SLOTS_PER_LINE : UINT32_MAX,
        .line_bits = 32 - __builtin_clz(old.lines),
        .any_ending = !job->wants_patch,
    };

    table.slots = job_take(job, table.size, sizeof *table.slots);
    arena_prepare(job->arena);
    table.bounds[0] = 0;
    by_halves(job, hash_old_half, &table, old, old_ids);
    job_clear(job, table.slots, table.size * sizeof *table.slots);
    number_old_lines(job, &table);
    by_halves(job, number_new_half, &table, new, new_ids);
    arena_rewind(&job->arena, mark);
    return table.distinct;
}
