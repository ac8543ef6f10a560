/* Kernels for any CPU, eight bytes at a time in general-purpose registers (SWAR). */
#include "kernels.h"

#define KERNEL
#define EACH_BYTE(value) (UINT64_MAX / 0xFF * (value))

/* Bit n tells whether byte n is not zero. */
static inline uint64_t nonzero_bytes(uint64_t word)
{
    uint64_t tops = (((word & EACH_BYTE(0x7F)) + EACH_BYTE(0x7F)) | word) & EACH_BYTE(0x80);

    /* The product gathers the eight top bits in its highest byte. */
    return tops * 0x0002040810204081 >> 56;
}

static inline uint64_t newline_bits(const char *block)
{
    uint64_t others = 0;

    for (int at = 0; at < 64; at += 8) {
        others |= nonzero_bytes(load_word(block + at) ^ EACH_BYTE('\n')) << at;
    }
    return ~others;
}

static inline uint64_t unequal_bits(const char *a, const char *b)
{
    uint64_t any = 0, bits = 0;

    for (int at = 0; at < 64; at += 8) {
        any |= load_word(a + at) ^ load_word(b + at);
    }
    for (int at = 0; any && at < 64; at += 8) {
        bits |= nonzero_bytes(load_word(a + at) ^ load_word(b + at)) << at;
    }
    return bits;
}

#include "hash.h"
#include "scan.h"

bool scalar_lcs_next_row(uint64_t *bits, const uint64_t *mask, size_t words)
{
    uint64_t carry = 0;

    for (size_t at = 0; at < words; at++) {
        uint64_t word = bits[at], matched = word & mask[at], sum = word + matched;

        bits[at] = (sum + carry) | (word ^ matched);
        /* Written so that only the last two operations depend on the previous word. */
        carry = (sum < word) | ((sum == UINT64_MAX) & carry);
    }
    return carry;
}

const struct kernels portable_kernels = {"portable", SCAN_KERNELS, hash_lines, scalar_lcs_next_row};
