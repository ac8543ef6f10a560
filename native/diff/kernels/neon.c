/* Kernels for 64-bit Arm, where NEON is always present. */
#include "kernels.h"

#ifdef __AARCH64EL__
#include <arm_neon.h>

#define KERNEL

static inline uint8x16_t load(const char *bytes)
{
    return vld1q_u8((const uint8_t *)bytes);
}

/* NEON has no movemask, so give each byte its bit's weight and add neighbours pairwise. */
static inline uint64_t movemask(const uint8x16_t flags[4])
{
    const uint8x16_t weights = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201));
    uint8x16_t low = vpaddq_u8(vandq_u8(flags[0], weights), vandq_u8(flags[1], weights));
    uint8x16_t high = vpaddq_u8(vandq_u8(flags[2], weights), vandq_u8(flags[3], weights));
    uint8x16_t all = vpaddq_u8(low, high);

    return vgetq_lane_u64(vreinterpretq_u64_u8(vpaddq_u8(all, all)), 0);
}

static inline uint64_t newline_bits(const char *block)
{
    uint8x16_t flags[4];

    for (int i = 0; i < 4; i++) {
        flags[i] = vceqq_u8(load(block + 16 * i), vdupq_n_u8('\n'));
    }
    return movemask(flags);
}

static inline uint64_t unequal_bits(const char *a, const char *b)
{
    uint8x16_t flags[4];

    for (int i = 0; i < 4; i++) {
        flags[i] = vceqq_u8(load(a + 16 * i), load(b + 16 * i));
    }
    return ~movemask(flags);
}

#include "hash.h"
#include "scan.h"

const struct kernels neon_kernels = {"neon", SCAN_KERNELS, hash_lines, scalar_lcs_next_row};
#endif
