/* The little formatting and parsing that the init needs. */
#include <string.h>

#include "call.h"

void append(char *text, size_t capacity, const char *more)
{
    size_t used = strlen(text);
    size_t size = strnlen(more, capacity - used - 1);
    memcpy(text + used, more, size);
    text[used + size] = '\0';
}

void append_number(char *text, size_t capacity, unsigned long number)
{
    char digits[24] = {0};
    char *first = digits + sizeof digits - 1;
    do {
        *--first = (char)('0' + number % 10);
        number /= 10;
    } while (number > 0);
    append(text, capacity, first);
}

unsigned long take_number(const char **cursor)
{
    unsigned long number = 0;
    for (; **cursor >= '0' && **cursor <= '9'; ++*cursor) {
        number = number * 10 + (unsigned long)(**cursor - '0');
    }
    return number;
}
