/* The inner loops, once for each instruction set. All give the same results, except for hashes. */
#ifndef STELLA_KERNELS_H
#define STELLA_KERNELS_H

#include "text.h"

/* A scan of a whole input goes in chunks of this size, so that it can be cancelled in between. */
#define CHUNK_BYTES ((size_t)4 << 20)

/* Every kernel scans and hashes text in blocks of this many bytes. */
#define BLOCK 64

/* `lcs_next_row` works on multiples of this many words: one vector of the widest kernel. */
#define VECTOR_WORDS 8

/* `line_ends` may write this many entries more than it was asked for. */
#define LINE_ENDS_PADDING 64

/* The whole lines that two texts start with. The two sizes differ if line endings do. */
struct prefix {
    size_t a_size, b_size, lines;
    size_t partial; /* how many bytes of the next line are equal too, at least */
};

struct kernels {
    const char *name;

    /* The common prefix. It may return early once it is past CHUNK_BYTES. */
    struct prefix (*prefix_lines)(struct text a, struct text b, bool ignore_eol);

    /* How many of the `size` bytes before `a_end` and `b_end` are equal, counting backward. */
    size_t (*suffix_bytes)(const char *a_end, const char *b_end, size_t size);

    size_t (*count_newlines)(struct text text);

    /* Where the line that holds `at` ends: after its newline, or at the end of the text. */
    size_t (*line_end)(struct text text, size_t at);

    /* The same for `count` lines in a row. Those past the last line end where it does. */
    void (*line_ends)(struct text text, size_t at, uint32_t *ends, size_t count);

    /* The bytes up to and including newline number `*count`, which must not be zero, or else all of
       them. Takes the newlines that it passed off `*count`. */
    size_t (*skip_newlines)(struct text text, size_t *count);

    /* Where the line that holds `at` starts. */
    size_t (*line_start)(struct text text, size_t at);

    /* Copy the text's first `size` bytes, with `marker` after each newline, and return the end of
       the copy. It may write anywhere before `limit`, and returns NULL if the copy does not fit. */
    char *(*copy_marked)(char *to, const char *limit, struct text text, size_t size, char marker);

    /* Hash the `count` lines between these offsets, as `line_at` gives them. */
    void (*hash_lines)(struct text text, const uint32_t *offsets, size_t count, bool ignore_eol,
                       uint32_t *hashes);

    /* bits = (bits + (bits & mask)) | (bits & ~mask), as a multiword sum. Returns the carry out. */
    bool (*lcs_next_row)(uint64_t *bits, const uint64_t *mask, size_t words);
};

extern const struct kernels portable_kernels, avx2_kernels, avx512_kernels, neon_kernels;

void select_kernels(void);

/* NEON uses this too, since 128-bit vectors do not beat scalar code. */
bool scalar_lcs_next_row(uint64_t *bits, const uint64_t *mask, size_t words);

/* The hash key: eight words for a block's bytes, and two for `finish_block`. */
extern uint64_t hash_secret[DIFF_SEED_BYTES / 8];

static inline uint64_t folded_multiply(uint64_t a, uint64_t b)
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
    return folded_multiply(state ^ hash_secret[8], sum ^ hash_secret[9]);
}

#endif
