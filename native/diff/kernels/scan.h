/*
 * The kernels that scan text, written once over blocks of 64 bytes. Each CPU's file includes this
 * after it has defined the function attributes KERNEL and these two, which give a bit for each
 * byte:
 *
 *     uint64_t newline_bits(const char *block)
 *     uint64_t unequal_bits(const char *a, const char *b)
 */

/* NOINLINE keeps a rare path's buffers and saved registers out of the common one. */
#define NOINLINE __attribute__((noinline))

/* The hardware prefetcher stops at the end of each page, where a long scan would stall. */
#define PREFETCH_DISTANCE 2048

KERNEL static inline void prefetch_ahead(const char *block, ptrdiff_t direction)
{
    __builtin_prefetch((const void *)((uintptr_t)block + direction * PREFETCH_DISTANCE));
}

/* A whole block may not be read at the end of a text, since the next page may not exist. */
KERNEL NOINLINE static uint64_t last_newline_bits(const char *bytes, size_t size)
{
    char block[BLOCK] = {0};

    memcpy(block, bytes, size);
    return newline_bits(block);
}

/* Bytes from `size` on count as unequal. */
KERNEL NOINLINE static uint64_t last_unequal_bits(const char *a, const char *b, size_t size)
{
    char a_block[BLOCK] = {0}, b_block[BLOCK] = {0};

    memcpy(a_block, a, size);
    memcpy(b_block, b, size);
    return unequal_bits(a_block, b_block) | UINT64_MAX << size;
}

KERNEL static inline uint64_t newlines_at(struct text text, size_t at)
{
    size_t left = text.size - at;

    return left >= BLOCK ? newline_bits(text.data + at) : last_newline_bits(text.data + at, left);
}

/* Most blocks end at most this many lines. Always storing this many avoids a branch that would
   often be mispredicted. */
#define ENDS_AT_ONCE 4

/* Write where each line of the block at `at` ends, and return how many do. */
KERNEL static inline size_t store_ends(uint64_t newlines, size_t at, uint32_t *ends)
{
    size_t count = __builtin_popcountll(newlines);

    do {
        for (int i = 0; i < ENDS_AT_ONCE; i++) {
            /* The top bit keeps ctz defined once no newline is left. */
            *ends++ = at + __builtin_ctzll(newlines | (uint64_t)1 << 63) + 1;
            newlines &= newlines - 1;
        }
    } while (newlines);
    return count;
}

/* A fast path for a text whose every LF became CRLF. There `prefix_lines` stops at each line, and
   cannot start one before it has finished the last. Here the LF side gives the line offsets of
   both, so that the CPU can overlap the comparisons. It is taken after this many such lines. */
#define CRLF_STREAK_LINES 4

/* Lines are found for this many bytes at once: a loop for each block would be mispredicted. */
#define WINDOW (16 * BLOCK)

/* Whether `crlf` starts with the `size` bytes that `lf` has before a bare LF, and then a CRLF. Both
   must have a block to spare after those bytes. */
KERNEL static inline bool is_crlf_copy(const char *lf, const char *crlf, size_t size)
{
    size_t at = 0;

    for (; size - at >= BLOCK; at += BLOCK) {
        if (unequal_bits(lf + at, crlf + at)) {
            return false;
        }
    }
    return !(unequal_bits(lf + at, crlf + at) & (((uint64_t)1 << (size - at)) - 1)) &&
           memcmp(crlf + size, "\r\n", 2) == 0 && lf[size - (size > 0)] != '\r';
}

/* The common prefix of an LF text and its CRLF form. Lines near the end are left to the caller. */
KERNEL static struct prefix crlf_prefix(struct text lf, struct text crlf)
{
    /* A window of empty lines is twice as long in the CRLF text. */
    const size_t margin = 2 * WINDOW + BLOCK, last = min_size(lf.size, CHUNK_BYTES + margin);
    size_t start = 0, lines = 0;

    for (size_t at = 0; at + margin <= last && at + lines + margin <= crlf.size;) {
        uint32_t ends[WINDOW + ENDS_AT_ONCE];
        size_t count = 0;

        for (size_t end = at + WINDOW; at < end; at += BLOCK) {
            prefetch_ahead(lf.data + at, 1);
            prefetch_ahead(crlf.data + at + lines, 1);
            count += store_ends(newline_bits(lf.data + at), at, ends + count);
        }
        for (size_t line = 0; line < count; start = ends[line++], lines++) {
            if (!is_crlf_copy(lf.data + start, crlf.data + start + lines, ends[line] - 1 - start)) {
                return (struct prefix){start, start + lines, lines, 0};
            }
        }
    }
    return (struct prefix){start, start + lines, lines, 0};
}

KERNEL static inline bool is_crlf_streak(struct prefix prefix)
{
    return prefix.lines == CRLF_STREAK_LINES &&
           max_size(prefix.a_size, prefix.b_size) - min_size(prefix.a_size, prefix.b_size) ==
               prefix.lines;
}

KERNEL NOINLINE static void extend_crlf_prefix(struct prefix *prefix, struct text a, struct text b)
{
    bool a_has_lf = prefix->a_size < prefix->b_size;
    struct text a_rest = text_from(a, prefix->a_size), b_rest = text_from(b, prefix->b_size);
    struct prefix more = a_has_lf ? crlf_prefix(a_rest, b_rest) : crlf_prefix(b_rest, a_rest);

    prefix->a_size += a_has_lf ? more.a_size : more.b_size;
    prefix->b_size += a_has_lf ? more.b_size : more.a_size;
    prefix->lines += more.lines;
}

enum ending {
    END_OF_TEXT = 0,
    LF = 1,
    CRLF = 2,
    NO_ENDING
};

/* What ends a line at `at`. The value of a real ending is its size. */
KERNEL static inline enum ending ending_at(struct text text, size_t at)
{
    if (at == text.size) {
        return END_OF_TEXT;
    }
    if (text.data[at] == '\n') {
        return LF;
    }
    if (text.data[at] == '\r' && at + 1 < text.size && text.data[at + 1] == '\n') {
        return CRLF;
    }
    return NO_ENDING;
}

/* The texts first differ at `i` and `j`. If only in a line's ending, add that line to `prefix`. */
KERNEL static inline bool match_endings(struct prefix *prefix, struct text a, size_t i,
                                        struct text b, size_t j, bool ignore_eol)
{
    enum ending a_ending = ending_at(a, i), b_ending = ending_at(b, j);

    if (a_ending == NO_ENDING || b_ending == NO_ENDING || (!ignore_eol && a_ending != b_ending)) {
        return false;
    }
    if (i == prefix->a_size) {
        /* The end of a text is not an empty line. */
        if (a_ending == END_OF_TEXT || b_ending == END_OF_TEXT) {
            return false;
        }
    } else if (a.data[i - 1] == '\r' && (a_ending == LF || b_ending == LF)) {
        /* That CR is part of a CRLF on one side, and content on the other. */
        return false;
    }
    *prefix = (struct prefix){i + a_ending, j + b_ending, prefix->lines + 1, 0};
    return true;
}

KERNEL static struct prefix prefix_lines(struct text a, struct text b, bool ignore_eol)
{
    struct prefix prefix = {0};
    size_t i = 0, j = 0;

    while (prefix.a_size < CHUNK_BYTES) {
        size_t left = min_size(a.size - i, b.size - j);
        uint64_t unequal = left >= BLOCK ? unequal_bits(a.data + i, b.data + j)
                                         : last_unequal_bits(a.data + i, b.data + j, left);
        uint64_t shared_newlines = newlines_at(a, i) & (unequal - 1) & ~unequal;

        if (shared_newlines) {
            size_t end = BLOCK - __builtin_clzll(shared_newlines);

            prefix.a_size = i + end;
            prefix.b_size = j + end;
            prefix.lines += __builtin_popcountll(shared_newlines);
        }
        if (!unequal) {
            prefetch_ahead(a.data + i, 1);
            prefetch_ahead(b.data + j, 1);
            i += BLOCK;
            j += BLOCK;
            continue;
        }
        size_t equal = __builtin_ctzll(unequal);

        if (!match_endings(&prefix, a, i + equal, b, j + equal, ignore_eol)) {
            prefix.partial = i + equal - prefix.a_size;
            break;
        }
        if (is_crlf_streak(prefix)) {
            extend_crlf_prefix(&prefix, a, b);
        }
        i = prefix.a_size;
        j = prefix.b_size;
    }
    return prefix;
}

KERNEL static size_t suffix_bytes(const char *a_end, const char *b_end, size_t size)
{
    size_t same = 0;

    for (; size - same >= BLOCK; same += BLOCK) {
        uint64_t unequal = unequal_bits(a_end - same - BLOCK, b_end - same - BLOCK);

        prefetch_ahead(a_end - same, -1);
        prefetch_ahead(b_end - same, -1);
        if (unequal) {
            return same + __builtin_clzll(unequal);
        }
    }
    while (same < size && *(a_end - same - 1) == *(b_end - same - 1)) {
        same++;
    }
    return same;
}

KERNEL static size_t count_newlines(struct text text)
{
    size_t count = 0, at = 0;

    for (; text.size - at >= BLOCK; at += BLOCK) {
        prefetch_ahead(text.data + at, 1);
        count += __builtin_popcountll(newline_bits(text.data + at));
    }
    return count + __builtin_popcountll(newlines_at(text, at));
}

KERNEL NOINLINE static size_t line_end_slow(struct text text, size_t at)
{
    for (; at < text.size; at += BLOCK) {
        uint64_t newlines = newlines_at(text, at);

        if (newlines) {
            return at + __builtin_ctzll(newlines) + 1;
        }
    }
    return text.size;
}

KERNEL static size_t line_end(struct text text, size_t at)
{
    uint64_t newlines = text.size - at >= BLOCK ? newline_bits(text.data + at) : 0;

    return newlines ? at + __builtin_ctzll(newlines) + 1 : line_end_slow(text, at);
}

KERNEL static void line_ends(struct text text, size_t at, uint32_t *ends, size_t count)
{
    size_t found = 0;

    for (; found < count && at < text.size; at += BLOCK) {
        found += store_ends(newlines_at(text, at), at, ends + found);
    }
    for (; found < count; found++) {
        ends[found] = text.size;
    }
}

KERNEL static size_t skip_newlines(struct text text, size_t *count)
{
    size_t left = *count;

    for (size_t at = 0; at < text.size; at += BLOCK) {
        uint64_t newlines = newlines_at(text, at);
        size_t here = __builtin_popcountll(newlines);

        if (here >= left) {
            while (--left > 0) {
                newlines &= newlines - 1;
            }
            *count = 0;
            return at + __builtin_ctzll(newlines) + 1;
        }
        left -= here;
        prefetch_ahead(text.data + at, 1);
    }
    *count = left;
    return text.size;
}

KERNEL static size_t line_start(struct text text, size_t at)
{
    for (; at >= BLOCK; at -= BLOCK) {
        uint64_t newlines = newline_bits(text.data + at - BLOCK);

        if (newlines) {
            return at - __builtin_clzll(newlines);
        }
    }
    while (!starts_line(text, at)) {
        at--;
    }
    return at;
}

/* Each line is copied as a whole block, which the next overwrites: that is faster than a copy of
   the right size. So a block may be read one block further, and one of newlines writes three. */
KERNEL static char *copy_marked(char *to, const char *limit, struct text text, size_t size,
                                char marker)
{
    size_t at = 0;

    for (; at < size && text.size - at >= 2 * BLOCK && limit - to >= 3 * BLOCK; at += BLOCK) {
        const char *block = text.data + at;
        size_t used = min_size(BLOCK, size - at);
        uint64_t newlines = newline_bits(block) & UINT64_MAX >> (BLOCK - used);

        memcpy(to, block, BLOCK);
        for (; newlines; newlines &= newlines - 1) {
            size_t next = __builtin_ctzll(newlines) + 1;

            to++[next] = marker;
            memcpy(to + next, block + next, BLOCK);
        }
        to += used;
    }
    for (; at < size; at++) {
        char byte = text.data[at];

        if (limit - to < 1 + (byte == '\n')) {
            return NULL;
        }
        *to++ = byte;
        if (byte == '\n') {
            *to++ = marker;
        }
    }
    return to;
}

#define SCAN_KERNELS                                                                               \
    prefix_lines, suffix_bytes, count_newlines, line_end, line_ends, skip_newlines, line_start,    \
        copy_marked
