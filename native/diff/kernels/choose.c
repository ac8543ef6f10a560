/* Ask the CPU which kernels it can run. */
#include <stdlib.h>

#include "kernels.h"

#define MOST_KERNELS 3

static const struct kernels *usable[MOST_KERNELS];
static size_t usable_count;

static void offer_vector_kernels(void)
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
        usable[usable_count++] = &avx512_kernels;
    }
    if (has_avx2) {
        usable[usable_count++] = &avx2_kernels;
    }
#elif defined(__AARCH64EL__)
    usable[usable_count++] = &neon_kernels;
#endif
}

void choose_kernels(void)
{
    const char *wanted = getenv("STELLA_SIMD");

    usable_count = 0;
    offer_vector_kernels();
    usable[usable_count++] = &portable_kernels;

    for (size_t rank = 1; wanted && rank < usable_count; rank++) {
        const struct kernels *candidate = usable[rank];

        if (strcmp(candidate->name, wanted) == 0) {
            usable[rank] = usable[0];
            usable[0] = candidate;
        }
    }
}

const struct kernels *diff_kernels(size_t rank)
{
    return rank < usable_count ? usable[rank] : NULL;
}

const char *diff_kernels_name(const struct kernels *kernels)
{
    return kernels->name;
}
