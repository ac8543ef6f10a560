/* The text around and over a patch: quoted names, headers and colour. */
#ifndef STELLA_FORMAT_H
#define STELLA_FORMAT_H

#include "diff.h"

/* Bytes from malloc that grow at the end, with a NUL after them. A zeroed buffer is empty. If
   memory runs out, `has_failed` is set and nothing more is added, so a writer need check only once.
 */
struct buffer {
    char *data;
    size_t size, capacity;
    bool has_failed;
};

/* Add `size` bytes for the caller to fill in, or return NULL. */
char *buffer_extend(struct buffer *buffer, size_t size);
void buffer_add(struct buffer *buffer, struct text text);
void buffer_free(struct buffer *buffer);

/*
 * As printf, with only these conversions:
 *
 *     %s  a string
 *     %q  a file name as git writes it: bare if it is plain ASCII, else as a C string
 *     %p  a file name in a patch's header, where a space is quoted too, as GNU diff does. Unquoted,
 *         `patch` drops a trailing space, and cannot split a `diff --git` line that has one
 *     %z  a size_t
 *     %o  an unsigned, in octal
 */
void buffer_format(struct buffer *buffer, const char *format, ...);

/* The `---` and `+++` lines. */
void format_header(struct buffer *buffer, const char *old_name, const char *new_name);
void format_binary_note(struct buffer *buffer, const char *old_name, const char *new_name);

/* The `diff --git` line and any lines about modes. A side that does not exist has mode 0. */
void format_git_header(struct buffer *buffer, const char *old_name, const char *new_name,
                       unsigned old_mode, unsigned new_mode);

/* Whole lines of a patch, each in the colour of its first byte. */
void format_in_colour(struct buffer *buffer, struct text lines);

/* Whether the environment lets a terminal have colour. */
bool format_allows_colour(void);

#endif
