/*
 * The line-hashing kernel, included by each instruction set's file after it defines KERNEL.
 *
 * `hash_block` mixes 64 bytes, masked by the 64 at `keep`, with the key and the state. Masking a
 * whole block is faster than branching on the size of a line, which the CPU cannot predict.
 */

#ifdef HASH_WITH_AVX2
/* The NH function of UMAC, whose 32-bit products suit vectors. */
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
#else
static inline uint64_t hash_block(uint64_t state, const char *block, const char *keep)
{
    uint64_t sum = 0;

    for (size_t at = 0; at < 64; at += 16) {
        uint64_t first = load_word(block + at) & load_word(keep + at);
        uint64_t second = load_word(block + at + 8) & load_word(keep + at + 8);

        sum += folded_multiply(first ^ hash_secret[at / 8], second ^ hash_secret[at / 8 + 1]);
    }
    return finish_block(state, sum);
}
#endif

KERNEL static inline uint64_t hash_content(struct text line, const char *readable_end)
{
    /* A block that starts n bytes before the middle of this keeps n bytes. */
    static const uint64_t ones_then_zeros[2 * BLOCK / 8] = {-1, -1, -1, -1, -1, -1, -1, -1};
    const char *keep_all = (const char *)ones_then_zeros;
    uint64_t state = line.size;
    char padded[BLOCK];

    for (; line.size > BLOCK; line = text_from(line, BLOCK)) {
        state = hash_block(state, line.data, keep_all);
    }
    if (__builtin_expect(readable_end - line.data < BLOCK, false)) {
        memset(padded, 0, sizeof padded);
        line.data = memcpy(padded, line.data, line.size);
    }
    return hash_block(state, line.data, keep_all + BLOCK - line.size);
}

KERNEL static void hash_lines(struct text text, const uint32_t *offsets, size_t count,
                              bool ignore_eol, uint32_t *hashes)
{
    /* Sizes come first, so that a mispredicted branch on a long line resolves without delay. */
    for (size_t line = 0; line < count; line++) {
        hashes[line] = line_at(text, offsets + line, ignore_eol).size;
    }
    for (size_t line = 0; line < count; line++) {
        struct text content = {text.data + offsets[line], hashes[line]};
        uint64_t hash = hash_content(content, text.data + text.size);

        hashes[line] = hash ^ hash >> 32;
    }
}
