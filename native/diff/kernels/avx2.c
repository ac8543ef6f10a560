/* Kernels for x86-64 with AVX2. */
#include "kernels.h"

#ifdef __x86_64__
#include <immintrin.h>

#define KERNEL __attribute__((target("avx2,bmi,bmi2,lzcnt,popcnt")))

KERNEL static inline __m256i load(const void *bytes)
{
    return _mm256_loadu_si256(bytes);
}

KERNEL static inline uint64_t equal_bytes(__m256i a, __m256i b)
{
    return (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(a, b));
}

KERNEL static inline uint64_t newline_bits(const char *block)
{
    __m256i newline = _mm256_set1_epi8('\n');

    return equal_bytes(load(block), newline) | equal_bytes(load(block + 32), newline) << 32;
}

KERNEL static inline uint64_t unequal_bits(const char *a, const char *b)
{
    return ~(equal_bytes(load(a), load(b)) | equal_bytes(load(a + 32), load(b + 32)) << 32);
}

#define HASH_WITH_AVX2
#include "hash.h"
#include "scan.h"

KERNEL static inline unsigned top_bits(__m256i lanes)
{
    return _mm256_movemask_pd(_mm256_castsi256_pd(lanes));
}

/* Entry n holds bit i of n in lane i. */
#define LANES(n) {(n) & 1, (n) >> 1 & 1, (n) >> 2 & 1, (n) >> 3}
#define FOUR_FROM(n) LANES(n), LANES(n + 1), LANES(n + 2), LANES(n + 3)
static _Alignas(32) const uint64_t spread[16][4] = {FOUR_FROM(0), FOUR_FROM(4), FOUR_FROM(8),
                                                    FOUR_FROM(12)};

/* Carry-lookahead addition: the lanes are added separately. With a bit for each lane that generates
   a carry and for each that propagates one, a scalar sum tells which receive one. */
KERNEL static bool lcs_next_row(uint64_t *bits, const uint64_t *mask, size_t words)
{
    unsigned carry = 0;

#pragma GCC unroll 2
    for (size_t at = 0; at < words; at += 4) {
        __m256i word = load(bits + at), matched = _mm256_and_si256(word, load(mask + at));
        __m256i sum = _mm256_add_epi64(word, matched);
        unsigned generate = top_bits(_mm256_or_si256(matched, _mm256_andnot_si256(sum, word)));
        unsigned propagate = top_bits(_mm256_cmpeq_epi64(sum, _mm256_set1_epi64x(-1)));
        unsigned carries = 2 * generate + propagate + carry;

        /* A lane that propagates is all ones and unmatched, so the final OR restores it anyway. */
        sum = _mm256_add_epi64(sum, load(spread[carries & 15]));
        _mm256_storeu_si256((void *)(bits + at),
                            _mm256_or_si256(sum, _mm256_xor_si256(word, matched)));
        carry = carries >> 4;
    }
    return carry;
}

const struct kernels avx2_kernels = {"avx2", SCAN_KERNELS, hash_lines, lcs_next_row};
#endif
