/*
 * The part of scan.h that passes over a text whose every LF became a CRLF. There `same_lines` stops
 * at each line, and cannot start on one before it has finished the last. Here the side with LF says
 * where the lines of both are, so that their comparisons overlap.
 */

/* So many converted lines in a row are taken as a sign that the rest are too. */
#define CONVERTED_LINES_SEEN 4

/* Lines are found for this many bytes at once: a loop for each block would be mispredicted. */
#define WINDOW (16 * BLOCK)

/* Whether `crlf` starts with the `size` bytes that `lf` has before a bare LF, and then a CRLF. Both
   must have a block to spare after those bytes. */
KERNEL static inline bool is_converted(const char *lf, const char *crlf, size_t size)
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

/* The converted lines that both start with. It leaves those near the end to its caller. */
KERNEL static struct run converted_lines(struct text lf, struct text crlf)
{
    /* A window of empty lines takes two in the other text. */
    const size_t room = 2 * WINDOW + BLOCK, last = min_size(lf.size, STRIDE_BYTES + room);
    size_t start = 0, lines = 0;

    for (size_t at = 0; at + room <= last && at + lines + room <= crlf.size;) {
        uint32_t ends[WINDOW + ENDS_AT_ONCE];
        size_t count = 0;

        for (size_t end = at + WINDOW; at < end; at += BLOCK) {
            prefetch_ahead(lf.data + at, 1);
            prefetch_ahead(crlf.data + at + lines, 1);
            count += store_ends(newline_bits(lf.data + at), at, ends + count);
        }
        for (size_t line = 0; line < count; start = ends[line++], lines++) {
            if (!is_converted(lf.data + start, crlf.data + start + lines, ends[line] - 1 - start)) {
                return (struct run){start, start + lines, lines, 0};
            }
        }
    }
    return (struct run){start, start + lines, lines, 0};
}

KERNEL static inline bool looks_converted(struct run run)
{
    return run.lines == CONVERTED_LINES_SEEN &&
           max_size(run.a_size, run.b_size) - min_size(run.a_size, run.b_size) == run.lines;
}

KERNEL SELDOM static void pass_converted(struct run *run, struct text a, struct text b)
{
    bool a_has_lf = run->a_size < run->b_size;
    struct text a_rest = text_from(a, run->a_size), b_rest = text_from(b, run->b_size);
    struct run more = a_has_lf ? converted_lines(a_rest, b_rest) : converted_lines(b_rest, a_rest);

    run->a_size += a_has_lf ? more.a_size : more.b_size;
    run->b_size += a_has_lf ? more.b_size : more.a_size;
    run->lines += more.lines;
}
