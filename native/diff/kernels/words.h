/* `advance_row` a word at a time, for CPUs whose vectors are too narrow to beat that. */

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
