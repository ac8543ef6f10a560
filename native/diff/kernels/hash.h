/*
 * The kernel that hashes lines. Each CPU's file includes this after it has defined
 *
 *     uint64_t hash_block(uint64_t state, const char *block, const char *keep)
 *
 * which mixes 64 bytes, masked by the 64 at `keep`, with the secret and the state. Masking a whole
 * block is faster than branching on the size of a line, which the CPU cannot predict.
 */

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

KERNEL static void hash_lines(struct text text, const uint32_t *bounds, size_t count,
                              bool any_ending, uint32_t *hashes)
{
    /* Sizes come first, so that a wrong guess about a long line is found out without delay. */
    for (size_t line = 0; line < count; line++) {
        hashes[line] = line_at(text, bounds + line, any_ending).size;
    }
    for (size_t line = 0; line < count; line++) {
        struct text content = {text.data + bounds[line], hashes[line]};
        uint64_t hash = hash_content(content, text.data + text.size);

        hashes[line] = hash ^ hash >> 32;
    }
}
