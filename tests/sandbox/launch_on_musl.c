/* Drive the launcher as Python does, for .ci/launch-on-musl to link with musl 1.2.5. No Python on
 * that C library is at hand, and its clone() differs from glibc's and from Debian's older musl.
 *
 *     launch_on_musl FOLDER   (which holds only a folder named `inside`)
 */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launch.h"

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))

static const char *folder;

static void fail(const char *condition, int line)
{
    fprintf(stderr, "line %d: %s is false\n", line, condition);
    exit(1);
}

static int do_nothing(void *arg)
{
    return arg != NULL;
}

struct result {
    int status;
    int exec_errno;
    int denials;
};

/* Run `program -c line`. If it `is_killed`, that is once it has printed something. */
static struct result run(const struct launch_options *options, const char *program,
                         const char *line, bool is_killed)
{
    char paths[4096], strings[4096];
    int size = snprintf(paths, sizeof paths, "%c%s/inside", PATH_WRITABLE, folder) + 1;
    struct launch *launch = launch_create(options, paths, (size_t)size);
    CHECK(launch != NULL);

    int output[2];
    CHECK(pipe2(output, O_CLOEXEC) == 0);
    size = snprintf(strings, sizeof strings, "%s%c%s%c-c%c%s", folder, 0, program, 0, 0, line) + 1;
    int fds[] = {output[0], output[1], output[1]};
    int error = launch_start(launch, strings, (size_t)size, 3, fds, 3, false);
    CHECK(error == 0 || error == EPIPE);
    close(output[1]);
    if (is_killed) {
        char byte;
        CHECK(read(output[0], &byte, 1) == 1);
        launch_kill(launch);
    }

    struct result result = {0};
    struct report report = {0};
    while (report.kind != REPORT_EXITED) {
        int received = launch_read_report(launch, &report);
        CHECK(received > 0 || (received < 0 && errno == ECONNRESET));
        if (report.kind == REPORT_SETUP_FAILED) {
            fail(report.name, __LINE__);
        }
        result.exec_errno = report.kind == REPORT_EXEC_FAILED ? report.number : result.exec_errno;
        result.denials += report.kind == REPORT_DENIED || report.kind == REPORT_UNSERVED;
    }
    result.status = report.number;
    launch_free(launch);
    close(output[0]);
    return result;
}

static void check(const char *name, struct launch_options options, int port)
{
    printf("%s\n", name);
    fflush(stdout);
    options.landlock_abi = options.confined ? launch_landlock_abi() : 0;
    options.deny_network = options.record_denials = options.can_listen = options.confined;
    bool confines_writes = options.namespaces || options.landlock_abi > 0;

    CHECK(run(&options, "sh", ": > inside/file && exit 7", false).status == 7 << 8);
    CHECK((run(&options, "sh", ": > outside", false).status != 0) == confines_writes);
    CHECK(run(&options, "no-such-program", "", false).exec_errno == ENOENT);
    CHECK(WTERMSIG(run(&options, "sh", "echo; exec sleep 300", true).status) == SIGKILL);

    char line[64];
    snprintf(line, sizeof line, ": > /dev/tcp/127.0.0.1/%d", port);
    struct result connected = run(&options, "bash", line, false);
    CHECK((connected.status != 0) == options.confined);
    CHECK((connected.denials > 0) == options.confined);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    folder = argv[1];
    /* The fault that this guards against can be a hang. */
    alarm(120);

    /* Otherwise this is not the C library that it is meant to test. */
    static char stack[16 << 10];
    int tid, flags = CLONE_VM | CLONE_CHILD_CLEARTID | SIGCHLD;
    CHECK(clone(do_nothing, stack + sizeof stack, flags, NULL, NULL, NULL, &tid) < 0);

    int port;
    CHECK(launch_listen("", false, &port) >= 0);
    check("unconfined", (struct launch_options){0}, port);
    check("seccomp", (struct launch_options){.confined = true}, port);
    check("namespaces", (struct launch_options){.confined = true, .namespaces = true}, port);
    return 0;
}
