/* Interning: gives equal lines equal integer ids (xdiff's line classes), runs `find_lcs` on those,
   and turns its matches into an edit script. Used when `wu_diff` is over budget. Expected linear
   time, in an open-addressing hash table; equality is decided by bytes, never by the hash. */
#include "lcs.h"
#include "stages.h"

/* Lines are looked up this many at a time, so that their cache misses overlap. */
#define BATCH_LINES 64

/* Where the texts diverge, a few lookups cost little more than one, and resynchronise better. */
#define MIN_BATCH_LINES 4

/* Old lines are found and hashed this many at a time, while their bytes are still in the cache. */
#define HASH_BATCH_LINES 512

/* A table at most half full keeps probes short. */
#define SLOTS_PER_LINE 2

/* Fewer copied ids than this are probably chance, and no reason to go back to small batches. */
#define MIN_COPIED_LINES 4

/* Hashing or looking up a line counts as scanning this many more bytes. A second thread then starts
   at some 30,000 lines of source, below which it costs more than it saves. */
#define BYTES_PER_LINE 32

/* Flags of matched lines are scanned this many at a time: a cache line. */
#define MATCHED_STEP 64

#define NO_LINE SIZE_MAX

/* Maps a line's content to the first old line that has it. A slot holds that line's number plus one
   in its low `line_bits`, and above them a tag: as much of the hash as fits. */
struct table {
    struct text old;
    size_t lines;
    uint32_t *offsets;
    uint32_t *ids; /* a line's hash, until it gets its id */
    size_t distinct;

    uint32_t *slots;
    size_t size;
    unsigned line_bits;
    bool ignore_eol;
};

/* The lines of either side that one thread works on. */
struct half {
    const struct table *table;
    struct text text;
    size_t start, line, line_end;
    uint32_t *ids;
};

/* Find and hash `count` lines from `bounds[0]` on. */
static void hash_batch(struct job *job, struct text text, uint32_t *offsets, size_t count,
                       uint32_t *hashes)
{
    job->kernels->line_ends(text, offsets[0], offsets + 1, count);
    job->kernels->hash_lines(text, offsets, count, !job->wants_patch, hashes);
    if (job->request->colliding_hash) {
        memset(hashes, 0, count * sizeof *hashes);
    }
    job_tick(job, (count * BYTES_PER_LINE + offsets[count] - offsets[0]) / BYTES_PER_TICK);
}

static inline uint32_t *home_slot(const struct table *table, uint32_t hash)
{
    return table->slots + ((uint64_t)hash * table->size >> 32);
}

static inline uint32_t tag_of(const struct table *table, uint32_t hash)
{
    return (uint64_t)hash << table->line_bits;
}

/* The line in a slot: NO_LINE if it is free, and past the last line if its tag differs. */
static inline size_t line_in(const struct table *table, uint32_t entry, uint32_t hash)
{
    return entry ? (uint32_t)((entry ^ tag_of(table, hash)) - 1) : NO_LINE;
}

static inline bool equal(struct text a, struct text b)
{
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

/* Endings seldom differ, so they are stripped only if the whole lines are unequal. */
static inline bool is_same_line(const struct table *table, size_t line, struct text text,
                                const uint32_t *offset)
{
    const uint32_t *known = table->offsets + line;

    return equal(line_at(table->old, known, false), line_at(text, offset, false)) ||
           (table->ignore_eol &&
            equal(line_at(table->old, known, true), line_at(text, offset, true)));
}

static inline uint32_t *next_slot(const struct table *table, uint32_t *slot)
{
    return slot + 1 < table->slots + table->size ? slot + 1 : table->slots;
}

/* The first old line equal to the one at `offset`. Probes linearly, advancing `*slot`. */
static inline size_t lookup(const struct table *table, struct text text, const uint32_t *offset,
                            uint32_t hash, uint32_t **slot)
{
    size_t line;

    while ((line = line_in(table, **slot, hash)) != NO_LINE &&
           !(line < table->lines && is_same_line(table, line, text, offset))) {
        *slot = next_slot(table, *slot);
    }
    return line;
}

static void hash_old_half(struct job *job, void *argument)
{
    const struct half *half = argument;
    uint32_t offsets[1 + HASH_BATCH_LINES + LINE_ENDS_PADDING];

    offsets[0] = half->start;
    for (size_t line = half->line; line < half->line_end; line += HASH_BATCH_LINES) {
        size_t count = min_size(HASH_BATCH_LINES, half->line_end - line);

        hash_batch(job, half->text, offsets, count, half->ids + line);
        memcpy(half->table->offsets + line + 1, offsets + 1, count * sizeof *offsets);
        offsets[0] = offsets[count];
    }
}

static void intern_old_lines(struct job *job, struct table *shared)
{
    /* A local copy stays in registers, since a write to a slot cannot alias it. */
    struct table table = *shared;

    for (size_t line = 0; line < table.lines; line++) {
        uint32_t hash = table.ids[line], *slot = home_slot(&table, hash);
        size_t first = lookup(&table, table.old, table.offsets + line, hash, &slot);

        if (first == NO_LINE) {
            *slot = tag_of(&table, hash) | (line + 1);
            table.ids[line] = table.distinct++;
        } else {
            table.ids[line] = table.ids[first];
        }
        if (line + BATCH_LINES < table.lines) {
            __builtin_prefetch(home_slot(&table, table.ids[line + BATCH_LINES]));
            /* A repeated line is compared, and a large text has left the cache since its hashing.
             */
            __builtin_prefetch(table.old.data + table.offsets[line + BATCH_LINES]);
        }
        job_tick_line(job, line);
    }
    shared->distinct = table.distinct;
}

/* A lookup misses the cache on the slot, then the line's offsets, then its bytes. Prefetch each for
   the whole batch, and store in `slots` each line's first slot that is free or has its tag. */
static inline void prefetch_batch(const struct table *table, const uint32_t *hashes, size_t count,
                                  uint32_t **slots)
{
    uint32_t ends[BATCH_LINES]; /* for each line found, the index in `offsets` of its end */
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
        __builtin_prefetch(table->offsets + (ends[found] = line + 1));
        found += line != NO_LINE;
    }
    for (size_t i = 0; i < found; i++) {
        __builtin_prefetch(table->old.data + table->offsets[ends[i] - 1]);
        __builtin_prefetch(table->old.data + table->offsets[ends[i]]);
        __builtin_prefetch(table->ids + ends[i] - 1);
    }
}

/* Most new lines follow the old ones in order, so their ids are copied. A lookup is needed only
   where the texts diverge, and it also tells where in the old text to resume. */
static void intern_new_half(struct job *job, void *argument)
{
    const struct half half = *(struct half *)argument;
    const struct table table = *half.table;
    uint32_t offsets[1 + BATCH_LINES + LINE_ENDS_PADDING], hashes[BATCH_LINES], *slots[BATCH_LINES];
    size_t old_line = 0, batch = MIN_BATCH_LINES;

    offsets[0] = half.start;
    for (size_t line = half.line; line < half.line_end;) {
        size_t count = min_size(batch, half.line_end - line), next = 0;

        hash_batch(job, half.text, offsets, count, hashes);
        prefetch_batch(&table, hashes, count, slots);
        for (size_t i = 0; i < count; i++) {
            size_t first = lookup(&table, half.text, offsets + i, hashes[i], &slots[i]);

            half.ids[line++] = first == NO_LINE ? table.distinct : table.ids[first];

            /* Of the last few lines, resume from the one first seen latest: likely the rarest. */
            next = count - i > MIN_BATCH_LINES || first == NO_LINE
                       ? next
                       : max_size(next, first + count - i);
        }
        old_line = min_size(next ? next : old_line + count, table.lines);
        struct prefix prefix = common_prefix(job, text_from(table.old, table.offsets[old_line]),
                                             text_from(half.text, offsets[count]));
        size_t copied =
            min_size(prefix.lines, min_size(table.lines - old_line, half.line_end - line));

        memcpy(half.ids + line, table.ids + old_line, copied * sizeof *half.ids);
        line += copied;
        old_line += copied;
        offsets[0] = offsets[count] + prefix.b_size;
        batch = copied >= MIN_COPIED_LINES ? MIN_BATCH_LINES : min_size(2 * batch, BATCH_LINES);
    }
}

static void for_each_half(struct job *job, task_fn task, const struct table *table,
                          struct side side, uint32_t *ids)
{
    size_t middle_line = side.lines_before_middle;
    struct half first = {table, slice(side.text, 0, side.middle), 0, 0, middle_line, ids};
    struct half second = {table, side.text, side.middle, middle_line, side.lines, ids};

    job_fork_join(job, task, &first, &second,
                  job_wants_thread(job, side.text.size + side.lines * BYTES_PER_LINE));
}

/* Number the distinct old lines from 0, and return their count. That is also the id of every new
   line that equals no old one. */
static size_t intern(struct job *job, struct side old, struct side new, uint32_t *old_ids,
                     uint32_t *new_ids)
{
    struct arena mark = job->arena;
    struct table table = {
        .old = old.text,
        .lines = old.lines,
        .offsets = job_alloc(job, old.lines + 1, sizeof *table.offsets),
        .ids = old_ids,
        .size = old.lines < UINT32_MAX / SLOTS_PER_LINE ? old.lines * SLOTS_PER_LINE : UINT32_MAX,
        .line_bits = 32 - __builtin_clz(old.lines),
        .ignore_eol = !job->wants_patch,
    };

    table.slots = job_alloc(job, table.size, sizeof *table.slots);
    arena_prefault(job->arena);
    table.offsets[0] = 0;
    for_each_half(job, hash_old_half, &table, old, old_ids);
    job_memzero(job, table.slots, table.size * sizeof *table.slots);
    intern_old_lines(job, &table);
    for_each_half(job, intern_new_half, &table, new, new_ids);
    arena_rewind(&job->arena, mark);
    return table.distinct;
}

/* An iterator over one side's lines. */
struct cursor {
    struct side side;
    const bool *is_matched;
    size_t line, at;
};

/* How many lines from the cursor on are matched, or are not, up to `limit`. */
static inline size_t flags_equal_to(const struct cursor *cursor, bool is_matched, size_t limit)
{
    const bool *flags = cursor->is_matched + cursor->line;
    const uint64_t eight = is_matched ? 0x0101010101010101 : 0;
    size_t count = 0;

    for (limit = min_size(limit, cursor->side.lines - cursor->line); limit - count >= 8;
         count += 8) {
        uint64_t others = load_word(flags + count) ^ eight;

        if (others) {
            return count + __builtin_ctzll(others) / 8;
        }
    }
    while (count < limit && flags[count] == is_matched) {
        count++;
    }
    return count;
}

static inline void advance(struct job *job, struct cursor *cursor, size_t lines)
{
    cursor->at = skip_lines(job, cursor->side.text, cursor->at, lines);
    cursor->line += lines;
}

/* Both sides have the same number of matched lines. */
static void build_script(struct job *job, struct cursor old, struct cursor new,
                         struct script *script)
{
    size_t common = old.side.lines - script->removed;

    script->changes = job_alloc(job, min_size(common, script->added + script->removed) + 1,
                                sizeof *script->changes);
    for (;;) {
        struct change change = {.old_start = old.at, .new_start = new.at, .old_line = old.line};

        advance(job, &old, change.removed = flags_equal_to(&old, false, SIZE_MAX));
        advance(job, &new, change.added = flags_equal_to(&new, false, SIZE_MAX));
        change.old_end = old.at;
        change.new_end = new.at;
        add_change(script, change);

        /* A run may be far longer on one side, so it is measured in steps. */
        size_t kept = 0;

        for (size_t step = MATCHED_STEP; step == MATCHED_STEP; kept += step) {
            step = flags_equal_to(&new, true, flags_equal_to(&old, true, MATCHED_STEP));
            old.line += step;
            new.line += step;
        }
        if (kept == 0) {
            return;
        }
        /* Matched lines are the same bytes, so only one side has to be read. */
        old.at = skip_lines(job, old.side.text, old.at, kept);
        new.at = min_size(new.at + old.at - change.old_end, new.side.text.size);
    }
}

static void init_line_numbers(struct job *job, struct sequence *side)
{
    side->line_numbers = job_alloc(job, side->count, sizeof *side->line_numbers);
    for (size_t line = 0; line < side->count; line++) {
        side->line_numbers[line] = line;
    }
    job_tick(job, side->count);
}

struct script diff_interned(struct job *job, struct side old, struct side new)
{
    struct sequence a = {.count = old.lines}, b = {.count = new.lines};

    if (job->wants_patch) {
        a.is_matched = job_calloc(job, a.count, sizeof *a.is_matched);
        b.is_matched = job_calloc(job, b.count, sizeof *b.is_matched);
    }
    struct arena mark = job->arena;

    a.ids = job_alloc(job, a.count, sizeof *a.ids);
    b.ids = job_alloc(job, b.count, sizeof *b.ids);
    size_t id_count = intern(job, old, new, a.ids, b.ids) + 1;

    if (job->wants_patch) {
        init_line_numbers(job, &a);
        init_line_numbers(job, &b);
    }
    /* The shorter side gives the rows: it has fewer unmatched lines for its anchors to outweigh. */
    size_t common =
        a.count <= b.count ? find_lcs(job, a, b, id_count) : find_lcs(job, b, a, id_count);
    struct script script = {.added = new.lines - common, .removed = old.lines - common};

    arena_rewind(&job->arena, mark);
    if (job->wants_patch) {
        build_script(job, (struct cursor){old, .is_matched = a.is_matched},
                     (struct cursor){new, .is_matched = b.is_matched}, &script);
    }
    return script;
}
