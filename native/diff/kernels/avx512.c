/* Kernels for x86-64 with AVX-512 F and BW. */
#include "kernels.h"

#ifdef __x86_64__
#ifdef EMULATE_AVX512
/* Lets a CPU without these instructions test the logic. SIMDe's lanes are signed and must wrap. */
#pragma GCC optimize("wrapv")
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#define KERNEL
#else
#include <immintrin.h>
#define KERNEL __attribute__((target("avx512f,avx512bw,bmi,bmi2,lzcnt,popcnt")))
#endif

KERNEL static inline uint64_t newline_bits(const char *block)
{
    return _mm512_cmpeq_epi8_mask(_mm512_loadu_si512(block), _mm512_set1_epi8('\n'));
}

KERNEL static inline uint64_t unequal_bits(const char *a, const char *b)
{
    return ~(uint64_t)_mm512_cmpeq_epi8_mask(_mm512_loadu_si512(a), _mm512_loadu_si512(b));
}

#define HASH_WITH_AVX2
#include "hash.h"
#include "scan.h"

/* Carry-lookahead addition, as in avx2.c. */
KERNEL static bool lcs_next_row(uint64_t *bits, const uint64_t *mask, size_t words)
{
    const __m512i ones = _mm512_set1_epi64(-1);
    unsigned carry = 0;

    for (size_t at = 0; at < words; at += 8) {
        __m512i word = _mm512_loadu_si512(bits + at);
        __m512i matched = _mm512_and_si512(word, _mm512_loadu_si512(mask + at));
        __m512i sum = _mm512_add_epi64(word, matched);
        unsigned generate = (uint8_t)~_mm512_cmpge_epu64_mask(sum, word);
        unsigned propagate = _mm512_cmpeq_epi64_mask(sum, ones);
        unsigned carries = 2 * generate + propagate + carry;

        sum = _mm512_mask_sub_epi64(sum, (uint8_t)carries, sum, ones);
        _mm512_storeu_si512(bits + at, _mm512_or_si512(sum, _mm512_xor_si512(word, matched)));
        carry = carries >> 8;
    }
    return carry;
}

const struct kernels avx512_kernels = {"avx512", SCAN_KERNELS, hash_lines, lcs_next_row};
#endif
