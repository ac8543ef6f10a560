/* Give equal lines equal numbers. The hash only says where to look: bytes decide. */
#include "stages.h"

/* Lines are hashed this many at a time, so that their slots arrive from memory together. */
#define BATCH_LINES 64

/* A table at most half full keeps probes short. */
#define SLOTS_PER_LINE 2

/* A shorter run of copied ids is likely chance, and no reason to go back to small batches. */
#define CONVINCING_RUN 4

#define EFFORT_PER_LINE 16
#define HASH_BLOCK 64
#define NO_LINE SIZE_MAX

static uint64_t secret[HASH_BLOCK / 8];
_Static_assert(sizeof secret == DIFF_SEED_BYTES, "the seed fills the secret");

/* The block of this that starts n bytes before the middle keeps the first n bytes of another. */
static const uint64_t keep_first[2 * HASH_BLOCK / 8] = {-1, -1, -1, -1, -1, -1, -1, -1};

void seed_hash(const char *seed)
{
    memcpy(secret, seed, sizeof secret);
}

static inline uint64_t fold_product(uint64_t a, uint64_t b)
{
#ifdef __SIZEOF_INT128__
    unsigned __int128 product = (unsigned __int128)a * b;

    return (uint64_t)product ^ (uint64_t)(product >> 64);
#else
    return a * b ^ (a >> 32 | a << 32) * (b >> 32 | b << 32) >> 16;
#endif
}

/* Reads a whole block and masks the excess, because a branch on the size is often mispredicted. */
static inline uint64_t hash_block(uint64_t state, const char *block, size_t size)
{
    const char *keep = (const char *)keep_first + HASH_BLOCK - size;
    uint64_t sum = 0;

    for (size_t at = 0; at < HASH_BLOCK; at += 16) {
        uint64_t first = load_word(block + at) & load_word(keep + at);
        uint64_t second = load_word(block + at + 8) & load_word(keep + at + 8);

        sum += fold_product(first ^ secret[at / 8], second ^ secret[at / 8 + 1]);
    }
    return fold_product(sum ^ secret[1], state ^ secret[2]);
}

/* Bytes up to `readable_end` may be read. */
static inline uint64_t hash_line(struct text line, const char *readable_end)
{
    uint64_t state = line.size;
    char padded[HASH_BLOCK];

    for (; line.size > HASH_BLOCK; line = text_from(line, HASH_BLOCK)) {
        state = hash_block(state, line.data, HASH_BLOCK);
    }
    if (readable_end - line.data < HASH_BLOCK) {
        memset(padded, 0, sizeof padded);
        line.data = memcpy(padded, line.data, line.size);
    }
    return hash_block(state, line.data, line.size);
}

/* The first old line with each content. A slot holds its number plus one, and as much of its hash
   as fits above that. */
struct table {
    struct job *job;
    struct side old;
    const uint32_t *bounds;
    uint32_t *slots;
    size_t size;
    uint32_t hash_bits;
};

/* A line that is about to be looked up. */
struct key {
    struct text content;
    uint32_t slot, tag;
};

static inline struct text content_of(const struct job *job, struct text text, const uint32_t *bound)
{
    struct text line = slice(text, bound[0], bound[1]);

    if (!job->wants_patch && line.size > 0 && line.data[line.size - 1] == '\n') {
        line.size--;
        line.size -= line.size > 0 && line.data[line.size - 1] == '\r';
    }
    return line;
}

static void make_keys(const struct table *table, struct text text, const uint32_t *bounds,
                      size_t count, struct key *keys)
{
    uint64_t kept_bits = table->job->request->colliding_hash ? 0 : UINT64_MAX;

    for (size_t i = 0; i < count; i++) {
        struct text content = content_of(table->job, text, bounds + i);
        uint64_t hash = hash_line(content, text.data + text.size) & kept_bits;

        keys[i] = (struct key){content, (hash >> 32) * table->size >> 32, hash & table->hash_bits};
        __builtin_prefetch(&table->slots[keys[i].slot]);
    }
    job_spend(table->job, count * EFFORT_PER_LINE + (bounds[count] - bounds[0]) / BYTES_PER_EFFORT);
}

/* The first old line with this content. If there is none, the key's slot is left at a free one. */
static inline size_t look_up(const struct table *table, struct key *key)
{
    for (uint32_t entry; (entry = table->slots[key->slot]) != 0;) {
        if ((entry & table->hash_bits) == key->tag) {
            size_t line = (entry & ~table->hash_bits) - 1;
            struct text known = content_of(table->job, table->old.text, table->bounds + line);

            if (known.size == key->content.size &&
                memcmp(known.data, key->content.data, known.size) == 0) {
                return line;
            }
        }
        key->slot = key->slot + 1 < table->size ? key->slot + 1 : 0;
    }
    return NO_LINE;
}

static size_t number_old_lines(const struct table *table, uint32_t *ids)
{
    struct key keys[BATCH_LINES];
    size_t distinct = 0;

    for (size_t line = 0; line < table->old.lines;) {
        size_t count = min_size(BATCH_LINES, table->old.lines - line);

        make_keys(table, table->old.text, table->bounds + line, count, keys);
        for (struct key *key = keys; key < keys + count; key++, line++) {
            size_t first = look_up(table, key);

            if (first == NO_LINE) {
                table->slots[key->slot] = key->tag | (line + 1);
                ids[line] = distinct++;
            } else {
                ids[line] = ids[first];
            }
        }
    }
    return distinct;
}

/* Most new lines just follow the old ones, and their ids are copied. A lookup is needed only where
   the texts part, and it also tells where in the old text to carry on. */
static void number_new_lines(const struct table *table, const uint32_t *old_ids, uint32_t unknown,
                             struct side new, uint32_t *ids)
{
    uint32_t bounds[1 + BATCH_LINES + LINE_ENDS_SPILL];
    struct key keys[BATCH_LINES];
    size_t line = 0, at = 0, old_line = 0, batch = 1;

    while (line < new.lines) {
        size_t count = min_size(batch, new.lines - line);

        bounds[0] = at;
        table->job->kernels->line_ends(new.text, at, bounds + 1, count);
        make_keys(table, new.text, bounds, count, keys);
        for (size_t i = 0; i < count; i++) {
            size_t first = look_up(table, &keys[i]);

            ids[line++] = first == NO_LINE ? unknown : old_ids[first];
            old_line = first == NO_LINE ? min_size(old_line + 1, table->old.lines) : first + 1;
        }
        at = bounds[count];

        struct text old_rest = text_from(table->old.text, table->bounds[old_line]);
        struct run run = common_prefix(table->job, old_rest, text_from(new.text, at));
        size_t copied =
            min_size(run.lines, min_size(table->old.lines - old_line, new.lines - line));

        memcpy(ids + line, old_ids + old_line, copied * sizeof *ids);
        line += copied;
        old_line += copied;
        at += run.b_size;
        batch = copied >= CONVINCING_RUN ? 1 : min_size(2 * batch, BATCH_LINES);
    }
}

size_t intern(struct job *job, struct side old, struct side new, uint32_t *old_ids,
              uint32_t *new_ids)
{
    struct arena mark = job->arena;
    struct table table = {
        .job = job,
        .old = old,
        .bounds = line_bounds(job, old),
        .size = old.lines < UINT32_MAX / SLOTS_PER_LINE ? old.lines * SLOTS_PER_LINE : UINT32_MAX,
        .hash_bits = ~(UINT32_MAX >> __builtin_clz(old.lines)),
    };

    table.slots = job_take_zeroed(job, table.size, sizeof *table.slots);
    size_t distinct = number_old_lines(&table, old_ids);

    number_new_lines(&table, old_ids, distinct, new, new_ids);
    arena_rewind(&job->arena, mark);
    return distinct;
}
