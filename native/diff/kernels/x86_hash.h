/* `hash_block` for AVX2 and later. It is the NH function of UMAC, whose products suit vectors. */

KERNEL static inline __m256i hash_half(const char *block, const char *keep, size_t at)
{
    __m256i words = _mm256_and_si256(_mm256_loadu_si256((const void *)(block + at)),
                                     _mm256_loadu_si256((const void *)(keep + at)));

    words = _mm256_add_epi32(words, _mm256_loadu_si256((const void *)(hash_secret + at / 8)));
    return _mm256_mul_epu32(words, _mm256_srli_epi64(words, 32));
}

KERNEL static inline uint64_t hash_block(uint64_t state, const char *block, const char *keep)
{
    __m256i four = _mm256_add_epi64(hash_half(block, keep, 0), hash_half(block, keep, 32));
    __m128i two = _mm_add_epi64(_mm256_castsi256_si128(four), _mm256_extracti128_si256(four, 1));

    return finish_block(state, (uint64_t)_mm_cvtsi128_si64(two) + _mm_extract_epi64(two, 1));
}
