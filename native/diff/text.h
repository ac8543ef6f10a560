/* Inline operations on sizes, byte spans and lines. */
#ifndef STELLA_TEXT_H
#define STELLA_TEXT_H

#include <stdint.h>
#include <string.h>

#include "diff.h"

static inline size_t min_size(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t max_size(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline struct text slice(struct text text, size_t start, size_t end)
{
    return (struct text){text.data + start, end - start};
}

static inline struct text text_from(struct text text, size_t start)
{
    return slice(text, start, text.size);
}

static inline bool starts_line(struct text text, size_t at)
{
    return at == 0 || text.data[at - 1] == '\n';
}

/* The line from `offset[0]` to `offset[1]`, without its LF or CRLF if `ignore_eol`. */
static inline struct text line_at(struct text text, const uint32_t *offset, bool ignore_eol)
{
    struct text line = slice(text, offset[0], offset[1]);

    if (ignore_eol && __builtin_expect(line.size > 0 && line.data[line.size - 1] == '\n', true)) {
        line.size--;
        /* An empty line tests its own LF again, which avoids a branch. */
        line.size -= (line.data[line.size - (line.size > 0)] == '\r') & (line.size > 0);
    }
    return line;
}

/* An unaligned little-endian 64-bit load. */
static inline uint64_t load_word(const void *bytes)
{
    uint64_t word;

    memcpy(&word, bytes, sizeof word);
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
    word = __builtin_bswap64(word);
#endif
    return word;
}

#endif
