/* The inner loops, once for each kind of CPU. All give the same answers, hashes aside. */
#ifndef STELLA_KERNELS_H
#define STELLA_KERNELS_H

#include "text.h"

/* A scan of one whole input goes in pieces of this size, so that a stop is noticed in between. */
#define STRIDE_BYTES ((size_t)4 << 20)

/* `advance_row` works on groups of this many words: one register of the widest kernel. */
#define GROUP_WORDS 8

/* `line_ends` may write this many entries more than it was asked for. */
#define LINE_ENDS_SPILL 64

/* Lines that two texts share. The sizes differ where line endings do. */
struct run {
    size_t a_size, b_size, lines;
    size_t partial; /* how many bytes of the next line are equal too, at least */
};

struct kernels {
    const char *name;

    /* The whole lines that both texts start with. It may stop once it is past STRIDE_BYTES. */
    struct run (*same_lines)(struct text a, struct text b, bool any_ending);

    /* How many of the `size` bytes before `a_end` and `b_end` are equal, counting backward. */
    size_t (*same_tail)(const char *a_end, const char *b_end, size_t size);

    size_t (*count_newlines)(struct text text);

    /* Where the line that holds `at` ends: after its newline, or at the end of the text. */
    size_t (*line_end)(struct text text, size_t at);

    /* The same for `count` lines in a row. Those past the last line end where it does. */
    void (*line_ends)(struct text text, size_t at, uint32_t *ends, size_t count);

    /* Hash the `count` lines between these bounds, as `line_at` gives them. */
    void (*hash_lines)(struct text text, const uint32_t *bounds, size_t count, bool any_ending,
                       uint32_t *hashes);

    /* bits = (bits + (bits & mask)) | (bits & ~mask), as one long sum. Returns the carry out. */
    bool (*advance_row)(uint64_t *bits, const uint64_t *mask, size_t words);
};

extern const struct kernels portable_kernels, avx2_kernels, avx512_kernels, neon_kernels;

void choose_kernels(void);

/* Eight words for a block's bytes, and two for `finish_block`. */
extern uint64_t hash_secret[DIFF_SEED_BYTES / 8];

static inline uint64_t fold_product(uint64_t a, uint64_t b)
{
#ifdef __SIZEOF_INT128__
    unsigned __int128 product = (unsigned __int128)a * b;

    return (uint64_t)product ^ (uint64_t)(product >> 64);
#else
    return a * b ^ (a >> 32 | a << 32) * (b >> 32 | b << 32) >> 16;
#endif
}

static inline uint64_t finish_block(uint64_t state, uint64_t sum)
{
    return fold_product(state ^ hash_secret[8], sum ^ hash_secret[9]);
}

#endif
