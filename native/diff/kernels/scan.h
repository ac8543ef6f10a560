/*
 * The kernels that scan text, written once over blocks of 64 bytes. Each CPU's file includes this
 * after it has defined the function attributes KERNEL and these two, which give a bit for each
 * byte:
 *
 *     uint64_t newline_bits(const char *block)
 *     uint64_t unequal_bits(const char *a, const char *b)
 */

#define BLOCK 64

/* Keeps a rare path's buffers and saved registers out of the common one. */
#define SELDOM __attribute__((noinline))

/* A CPU's own prefetching stops at the end of each page, and a long scan would wait there. */
#define PREFETCH_DISTANCE 2048

KERNEL static inline void prefetch_ahead(const char *block, ptrdiff_t direction)
{
    __builtin_prefetch((const void *)((uintptr_t)block + direction * PREFETCH_DISTANCE));
}

/* A whole block may not be read at the end of a text, since the next page may not exist. */
KERNEL SELDOM static uint64_t last_newline_bits(const char *bytes, size_t size)
{
    char block[BLOCK] = {0};

    memcpy(block, bytes, size);
    return newline_bits(block);
}

/* Bytes from `size` on count as unequal. */
KERNEL SELDOM static uint64_t last_unequal_bits(const char *a, const char *b, size_t size)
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

/* Most blocks end at most this many lines. Writing so many regardless spares a branch that the
   CPU would often mispredict. */
#define ENDS_AT_ONCE 4

/* Write where each line of the block at `at` ends, and return how many do. */
KERNEL static inline size_t store_ends(uint64_t newlines, size_t at, uint32_t *ends)
{
    size_t count = __builtin_popcountll(newlines);

    do {
        for (int i = 0; i < ENDS_AT_ONCE; i++) {
            /* The top bit keeps the count defined once no newline is left. */
            *ends++ = at + __builtin_ctzll(newlines | (uint64_t)1 << 63) + 1;
            newlines &= newlines - 1;
        }
    } while (newlines);
    return count;
}

#include "converted.h"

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

/* The texts part at `i` and `j`. If only the ending of a line differs there, add it to the run. */
KERNEL static inline bool pass_endings(struct run *run, struct text a, size_t i, struct text b,
                                       size_t j, bool any_ending)
{
    enum ending a_ending = ending_at(a, i), b_ending = ending_at(b, j);

    if (a_ending == NO_ENDING || b_ending == NO_ENDING || (!any_ending && a_ending != b_ending)) {
        return false;
    }
    if (i == run->a_size) {
        /* The end of a text is not an empty line. */
        if (a_ending == END_OF_TEXT || b_ending == END_OF_TEXT) {
            return false;
        }
    } else if (a.data[i - 1] == '\r' && (a_ending == LF || b_ending == LF)) {
        /* That return is half an ending on one side, and content on the other. */
        return false;
    }
    *run = (struct run){i + a_ending, j + b_ending, run->lines + 1, 0};
    return true;
}

KERNEL static struct run same_lines(struct text a, struct text b, bool any_ending)
{
    struct run run = {0};
    size_t i = 0, j = 0;

    while (run.a_size < STRIDE_BYTES) {
        size_t left = min_size(a.size - i, b.size - j);
        uint64_t unequal = left >= BLOCK ? unequal_bits(a.data + i, b.data + j)
                                         : last_unequal_bits(a.data + i, b.data + j, left);
        uint64_t shared_newlines = newlines_at(a, i) & (unequal - 1) & ~unequal;

        if (shared_newlines) {
            size_t end = BLOCK - __builtin_clzll(shared_newlines);

            run.a_size = i + end;
            run.b_size = j + end;
            run.lines += __builtin_popcountll(shared_newlines);
        }
        if (!unequal) {
            prefetch_ahead(a.data + i, 1);
            prefetch_ahead(b.data + j, 1);
            i += BLOCK;
            j += BLOCK;
            continue;
        }
        size_t equal = __builtin_ctzll(unequal);

        if (!pass_endings(&run, a, i + equal, b, j + equal, any_ending)) {
            run.partial = i + equal - run.a_size;
            break;
        }
        if (looks_converted(run)) {
            pass_converted(&run, a, b);
        }
        i = run.a_size;
        j = run.b_size;
    }
    return run;
}

KERNEL static size_t same_tail(const char *a_end, const char *b_end, size_t size)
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

KERNEL SELDOM static size_t distant_line_end(struct text text, size_t at)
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

    return newlines ? at + __builtin_ctzll(newlines) + 1 : distant_line_end(text, at);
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

#define SCAN_KERNELS same_lines, same_tail, count_newlines, line_end, line_ends
