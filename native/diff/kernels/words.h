/* `hash_block` and `advance_row` in ordinary registers, which narrow vectors do not beat. */

static inline uint64_t hash_block(uint64_t state, const char *block, const char *keep)
{
    uint64_t sum = 0;

    for (size_t at = 0; at < 64; at += 16) {
        uint64_t first = load_word(block + at) & load_word(keep + at);
        uint64_t second = load_word(block + at + 8) & load_word(keep + at + 8);

        sum += fold_product(first ^ hash_secret[at / 8], second ^ hash_secret[at / 8 + 1]);
    }
    return finish_block(state, sum);
}

static bool advance_row(uint64_t *bits, const uint64_t *mask, size_t words)
{
    uint64_t carry = 0;

    for (size_t at = 0; at < words; at++) {
        uint64_t word = bits[at], matched = word & mask[at], sum = word + matched;

        bits[at] = (sum + carry) | (word ^ matched);
        /* Written so that only the last two operations wait for the word before. */
        carry = (sum < word) | ((sum == UINT64_MAX) & carry);
    }
    return carry;
}
