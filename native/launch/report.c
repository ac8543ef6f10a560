/* Tell Python what happened. */
#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "call.h"

enum {
    SET_UP_FAILED = 125
};

void send_report(int channel, const struct report *report)
{
    /* This fails only once nobody is listening, which the init finds out for itself. */
    send(channel, report, sizeof *report, MSG_NOSIGNAL);
}

void report_failure(int channel, const char *step, const char *path)
{
    struct report report = {.kind = REPORT_FAILED, .number = errno};
    append(report.name, sizeof report.name, step);
    append(report.path, sizeof report.path, path);
    send_report(channel, &report);
}

long must_at(long result, const char *step, const char *path)
{
    if (result < 0) {
        report_failure(CHANNEL_FD, step, path);
        _exit(SET_UP_FAILED);
    }
    return result;
}

long must(long result, const char *step)
{
    return must_at(result, step, "");
}
