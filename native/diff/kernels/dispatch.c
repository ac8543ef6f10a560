/* Run-time dispatch: lists the kernels that this CPU supports, best or STELLA_SIMD first. */
#include <stdlib.h>

#include "kernels.h"

#define MAX_KERNELS 3

static const struct kernels *supported[MAX_KERNELS];
static size_t supported_count;

static void add_simd_kernels(void)
{
#if defined(__x86_64__)
    /* Every CPU with AVX2 and BMI2 has the other bit instructions that the kernels use. */
    bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
#ifdef EMULATE_AVX512
    bool has_avx512 = true;
#else
    bool has_avx512 =
        has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw");
#endif

    if (has_avx512) {
        supported[supported_count++] = &avx512_kernels;
    }
    if (has_avx2) {
        supported[supported_count++] = &avx2_kernels;
    }
#elif defined(__AARCH64EL__)
    supported[supported_count++] = &neon_kernels;
#endif
}

void select_kernels(void)
{
    const char *wanted = getenv("STELLA_SIMD");

    supported_count = 0;
    add_simd_kernels();
    supported[supported_count++] = &portable_kernels;

    for (size_t rank = 1; wanted && rank < supported_count; rank++) {
        const struct kernels *candidate = supported[rank];

        if (strcmp(candidate->name, wanted) == 0) {
            supported[rank] = supported[0];
            supported[0] = candidate;
        }
    }
}

const struct kernels *diff_kernels(size_t rank)
{
    return rank < supported_count ? supported[rank] : NULL;
}

const char *diff_kernels_name(const struct kernels *kernels)
{
    return kernels->name;
}
