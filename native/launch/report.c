/* Reports to Python over the channel, and the async-signal-safe string functions that fill them. */
#include <errno.h>
#include <string.h>

#include "internal.h"

#define EXIT_SETUP_FAILED 125

void send_report(int channel, const struct report *report)
{
    /* This fails only once Python's end is closed, which the init detects by itself. */
    send(channel, report, sizeof *report, MSG_NOSIGNAL);
}

void report_failure(int channel, const char *step, const char *path)
{
    struct report report = {.kind = REPORT_SETUP_FAILED, .number = errno};
    append(report.name, sizeof report.name, step);
    append(report.path, sizeof report.path, path);
    send_report(channel, &report);
}

long must_at(long result, const char *step, const char *path)
{
    if (result < 0) {
        report_failure(CHANNEL_FD, step, path);
        _exit(EXIT_SETUP_FAILED);
    }
    return result;
}

long must(long result, const char *step)
{
    return must_at(result, step, "");
}

void append(char *text, size_t capacity, const char *suffix)
{
    size_t used = strlen(text);
    size_t size = strnlen(suffix, capacity - used - 1);
    memcpy(text + used, suffix, size);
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

unsigned long parse_number(const char **cursor)
{
    unsigned long number = 0;
    for (; **cursor >= '0' && **cursor <= '9'; ++*cursor) {
        number = number * 10 + (unsigned long)(**cursor - '0');
    }
    return number;
}
