/* The functions that Python calls, and the launcher thread, which is the init's parent. */
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/vfs.h>
#include <sys/wait.h>

#include "internal.h"

#define INIT_STACK_BYTES (128 << 10)
#define THREAD_STACK_BYTES (512 << 10)

static bool is_cancelled_during_delay(const struct launch *launch)
{
    struct pollfd channel = {.fd = launch->sandbox_end, .events = POLLIN | POLLRDHUP};
    return poll(&channel, 1, launch->options.delay_ms) > 0 && (channel.revents & POLLRDHUP);
}

static void run_init(struct launch *launch)
{
    _Alignas(16) char stack[INIT_STACK_BYTES];
    bool namespaces = launch->options.namespaces;

    /* With no exit signal, the init is hidden from any other code that waits for children. */
    int flags = CLONE_VM | (namespaces ? CLONE_NEWUSER | CLONE_NEWPID : 0);
    pid_t init = clone(init_main, stack + sizeof stack, flags, launch);
    if (init < 0) {
        const char *step = namespaces ? "create the user namespace" : "start the init";
        report_failure(launch->sandbox_end, step, "");
        close(launch->sandbox_end);
        return;
    }

    /* The init shares this thread's errno. These system calls cannot fail, so never set it. */
    launch->init_pid = init;
    syscall(__NR_close, launch->sandbox_end);
    syscall(__NR_wait4, init, NULL, __WALL, NULL);
    launch->init_pid = 0;
}

const char *temp_dir(const struct launch *launch)
{
    const char *last = NULL;
    FOR_EACH_PATH (entry, launch) {
        last = entry + 1;
    }
    return last;
}

static void *launcher_thread_main(void *arg)
{
    struct launch *launch = arg;
    const char *temp = launch->options.makes_temp_dir ? temp_dir(launch) : NULL;

    if (is_cancelled_during_delay(launch)) {
        close(launch->sandbox_end);
    } else if (temp != NULL && mkdir(temp, 0700) < 0) {
        send_report(launch->sandbox_end, &(struct report){.kind = REPORT_STALE});
        close(launch->sandbox_end);
    } else {
        run_init(launch);
        remove_layer_store(launch);
        launch->temp_dir_remains = temp != NULL && rmdir(temp) < 0;
    }
    launch->is_finished = true;
    return NULL;
}

static int start_launcher_thread(struct launch *launch)
{
    pthread_attr_t attr;
    pthread_attr_init(&attr);
    pthread_attr_setstacksize(&attr, THREAD_STACK_BYTES);

    /* The init and the command inherit this mask, so no signal handler of Python's runs in them. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int error = pthread_create(&launch->launcher_thread, &attr, launcher_thread_main, launch);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attr);
    return error;
}

struct launch *launch_create(const struct launch_options *options, const char *paths, size_t size)
{
    int pair[2];
    struct launch *launch = malloc(sizeof *launch + size);
    if (launch == NULL || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0) {
        free(launch);
        return NULL;
    }
    *launch = (struct launch){
        .options = *options,
        .python_pid = getpid(),
        .uid = geteuid(),
        .gid = getegid(),
        .python_end = pair[0],
        .sandbox_end = pair[1],
        .awaiting_exec = 1,
        .umask = -1,
        .ruleset_fd = -1,
        .notify_fd = -1,
        .host_mounts_fd = -1,
        .paths_size = size,
    };
    memcpy(launch->paths, paths, size);

    int error = start_launcher_thread(launch);
    if (error != 0) {
        close(pair[0]);
        close(pair[1]);
        free(launch);
        errno = error;
        return NULL;
    }
    return launch;
}

int launch_channel(const struct launch *launch)
{
    return launch->python_end;
}

int launch_init_pid(const struct launch *launch)
{
    return launch->init_pid;
}

/* Returns one allocation: the pointers, with a NULL after argv and after envp, then the text. */
static char **split_strings(const char *strings, size_t size, size_t argc)
{
    size_t slots = 2;
    for (size_t at = 0; at < size; at += strlen(strings + at) + 1) {
        slots++;
    }
    char **list = malloc(slots * sizeof *list + size);
    if (list == NULL) {
        return NULL;
    }
    char *text = memcpy(list + slots, strings, size);
    for (size_t slot = 0; slot < slots; slot++) {
        bool is_end = slot == argc + 1 || slot == slots - 1;
        list[slot] = is_end ? NULL : text;
        text += is_end ? 0 : strlen(text) + 1;
    }
    return list;
}

/* Stella's umask may have changed since the init copied it. umask() reads only by setting, so set
 * the earlier value: other threads notice nothing unless it did change. */
static void refresh_umask(struct launch *launch)
{
    int previous = launch->umask;
    if (previous >= 0) {
        launch->umask = (int)umask((mode_t)previous);
        if (launch->umask != previous) {
            umask((mode_t)launch->umask);
        }
    }
}

int launch_start(struct launch *launch, const char *strings, size_t size, int argc, const int *fds,
                 int fd_count, bool is_probe)
{
    if (launch->strings != NULL || argc < 1 || fd_count > COMMAND_FDS) {
        return EINVAL;
    }
    launch->strings = split_strings(strings, size, (size_t)argc);
    if (launch->strings == NULL) {
        return ENOMEM;
    }
    launch->argv = launch->strings + 1;
    launch->envp = launch->argv + argc + 1;
    launch->is_probe = is_probe;
    refresh_umask(launch);
    return send_with_fds(launch->python_end, "", 1, fds, fd_count);
}

/* shutdown, not close: a fork of Python may hold a copy of this end. */
void launch_kill(const struct launch *launch)
{
    shutdown(launch->python_end, SHUT_WR);
}

bool launch_is_finished(const struct launch *launch)
{
    return launch->is_finished;
}

bool launch_free(struct launch *launch)
{
    shutdown(launch->python_end, SHUT_RDWR);
    pthread_join(launch->launcher_thread, NULL);
    close(launch->python_end);
    bool temp_dir_remains = launch->temp_dir_remains;
    supervisor_free(launch->supervisor);
    free(launch->strings);
    free(launch);
    return temp_dir_remains;
}

bool launch_environ_contains(const char *entries, size_t size)
{
    size_t at = 0;
    for (char **entry = environ; entry != NULL && *entry != NULL && at < size; entry++) {
        if (strcmp(*entry, entries + at) == 0) {
            at += strlen(*entry) + 1;
        }
    }
    return at == size;
}

bool launch_is_tmpfs(const char *path)
{
    struct statfs status;
    return statfs(path, &status) == 0 && status.f_type == TMPFS_MAGIC;
}

void launch_set_dumpable(bool dumpable)
{
    prctl(PR_SET_DUMPABLE, dumpable ? 1 : 0, 0, 0, 0);
}

/* A Python that was built against an old C library, as conda's is, has no os.memfd_create. */
int launch_memfd_create(void)
{
    return (int)syscall(__NR_memfd_create, "script", MFD_CLOEXEC | MFD_ALLOW_SEALING);
}
