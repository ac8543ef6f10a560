/* Messages on the channel, and the async-signal-safe string functions that fill them. */
#include <errno.h>
#include <string.h>

#include "internal.h"

#define EXIT_SETUP_FAILED 125

void send_report(int channel, const struct report *report)
{
    /* This fails only once Python's end is closed, which the init detects by itself. */
    send(channel, report, sizeof *report, MSG_NOSIGNAL);
}

int send_with_fds(int channel, const void *data, size_t size, const int *fds, int count)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(COMMAND_FDS * sizeof *fds)] = {0};
    size_t fds_size = (size_t)count * sizeof *fds;
    struct iovec bytes = {.iov_base = (void *)data, .iov_len = size};
    struct msghdr message = {
        .msg_iov = &bytes,
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = CMSG_SPACE(fds_size),
    };
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(fds_size);
    memcpy(CMSG_DATA(header), fds, fds_size);

    while (sendmsg(channel, &message, MSG_NOSIGNAL) < 0) {
        if (errno != EINTR) {
            return errno == ECONNRESET ? EPIPE : errno;
        }
    }
    return 0;
}

int launch_read_report(const struct launch *launch, struct report *report)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct iovec bytes = {.iov_base = report, .iov_len = sizeof *report};
    struct msghdr message = {
        .msg_iov = &bytes,
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof control,
    };
    int size = (int)recvmsg(launch->python_end, &message, MSG_CMSG_CLOEXEC);
    const struct cmsghdr *header = size > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    report->fd = -1;
    if (header != NULL && header->cmsg_type == SCM_RIGHTS) {
        memcpy(&report->fd, CMSG_DATA(header), sizeof report->fd);
    }
    return size;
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
