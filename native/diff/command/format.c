#include "format.h"

#include <stdarg.h>
#include <stdlib.h>

#include "text.h"

#define FIRST_CAPACITY 256

char *buffer_extend(struct buffer *buffer, size_t size)
{
    buffer->has_failed |= size >= SIZE_MAX / 2 - buffer->size;
    if (!buffer->has_failed && buffer->size + size >= buffer->capacity) {
        size_t capacity =
            max_size(buffer->size + size + 1, max_size(2 * buffer->size, FIRST_CAPACITY));
        char *data = realloc(buffer->data, capacity);

        buffer->has_failed = !data;
        if (data) {
            buffer->data = data;
            buffer->capacity = capacity;
        }
    }
    if (buffer->has_failed) {
        return NULL;
    }
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
    return buffer->data + buffer->size - size;
}

void buffer_add(struct buffer *buffer, struct text text)
{
    char *room = buffer_extend(buffer, text.size);

    if (room && text.size > 0) {
        memcpy(room, text.data, text.size);
    }
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}

static void add_string(struct buffer *buffer, const char *string)
{
    buffer_add(buffer, (struct text){string, strlen(string)});
}

static void add_number(struct buffer *buffer, size_t number, unsigned base)
{
    char digits[3 * sizeof number], *end = digits + sizeof digits, *start = end;

    do {
        *--start = '0' + number % base;
        number /= base;
    } while (number > 0);
    buffer_add(buffer, (struct text){start, end - start});
}

static bool needs_escape(unsigned char byte)
{
    return byte < ' ' || byte > '~' || byte == '"' || byte == '\\';
}

static void add_name(struct buffer *buffer, const char *name, bool quotes_spaces)
{
    static const char named[] = "\a\b\t\n\v\f\r\"\\", letters[] = "abtnvfr\"\\";
    const char *at = name;

    while (*at && !needs_escape(*at) && !(quotes_spaces && *at == ' ')) {
        at++;
    }
    if (!*at) {
        add_string(buffer, name);
        return;
    }
    add_string(buffer, "\"");
    for (at = name; *at; at++) {
        unsigned char byte = *at;
        const char *known = strchr(named, byte);

        if (known) {
            add_string(buffer, (char[]){'\\', letters[known - named], 0});
        } else if (needs_escape(byte)) {
            add_string(buffer,
                       (char[]){'\\', '0' + byte / 64, '0' + byte / 8 % 8, '0' + byte % 8, 0});
        } else {
            buffer_add(buffer, (struct text){at, 1});
        }
    }
    add_string(buffer, "\"");
}

void buffer_format(struct buffer *buffer, const char *format, ...)
{
    va_list values;

    va_start(values, format);
    for (const char *percent; (percent = strchr(format, '%')); format = percent + 2) {
        buffer_add(buffer, (struct text){format, percent - format});
        if (percent[1] == 's') {
            add_string(buffer, va_arg(values, const char *));
        } else if (percent[1] == 'z') {
            add_number(buffer, va_arg(values, size_t), 10);
        } else if (percent[1] == 'o') {
            add_number(buffer, va_arg(values, unsigned), 8);
        } else {
            add_name(buffer, va_arg(values, const char *), percent[1] == 'p');
        }
    }
    add_string(buffer, format);
    va_end(values);
}

void format_header(struct buffer *buffer, const char *old_name, const char *new_name)
{
    buffer_format(buffer, "--- %p\n+++ %p\n", old_name, new_name);
}

void format_binary_note(struct buffer *buffer, const char *old_name, const char *new_name)
{
    buffer_format(buffer, "Binary files %q and %q differ\n", old_name, new_name);
}

void format_git_header(struct buffer *buffer, const char *old_name, const char *new_name,
                       unsigned old_mode, unsigned new_mode)
{
    buffer_format(buffer, "diff --git %p %p\n", old_name, new_name);
    if (old_mode == new_mode) {
        return;
    }
    if (!old_mode) {
        buffer_format(buffer, "new file mode %o\n", new_mode);
    } else if (!new_mode) {
        buffer_format(buffer, "deleted file mode %o\n", old_mode);
    } else {
        buffer_format(buffer, "old mode %o\nnew mode %o\n", old_mode, new_mode);
    }
}

static const char *colour_of(char sign)
{
    return sign == '+' ? "\x1b[32m" : sign == '-' ? "\x1b[31m" : sign == '@' ? "\x1b[36m" : NULL;
}

void format_in_colour(struct buffer *buffer, struct text lines)
{
    while (lines.size > 0) {
        const char *newline = memchr(lines.data, '\n', lines.size),
                   *colour = colour_of(*lines.data);
        size_t size = newline ? (size_t)(newline - lines.data) : lines.size;
        size_t end = size + (newline != NULL);

        if (colour) {
            add_string(buffer, colour);
            buffer_add(buffer, slice(lines, 0, size));
            add_string(buffer, newline ? "\x1b[0m\n" : "\x1b[0m");
        } else {
            buffer_add(buffer, slice(lines, 0, end));
        }
        lines = text_from(lines, end);
    }
}

bool format_allows_colour(void)
{
    const char *refusal = getenv("NO_COLOR"), *terminal = getenv("TERM");

    return !(refusal && *refusal) && !(terminal && strcmp(terminal, "dumb") == 0);
}
