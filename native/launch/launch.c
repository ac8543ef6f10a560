/* The functions that Python calls, and the launcher thread, which is the init's parent. */
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "internal.h"

#define INIT_STACK_BYTES (128 << 10)
#define THREAD_STACK_BYTES (512 << 10)

static bool is_cancelled_during_delay(const struct call *call)
{
    struct pollfd channel = {.fd = call->sandbox_end, .events = POLLIN | POLLRDHUP};
    return poll(&channel, 1, call->policy.delay_ms) > 0 && (channel.revents & POLLRDHUP);
}

static void run_init(struct call *call)
{
    _Alignas(16) char stack[INIT_STACK_BYTES];
    bool namespaces = call->policy.namespaces;

    /* With no exit signal, the init is hidden from any other code that waits for children. */
    int flags = CLONE_VM | (namespaces ? CLONE_NEWUSER | CLONE_NEWPID : 0);
    pid_t init = clone(init_main, stack + sizeof stack, flags, call);
    if (init < 0) {
        const char *step = namespaces ? "create the user namespace" : "start the init";
        report_failure(call->sandbox_end, step, "");
        close(call->sandbox_end);
        return;
    }

    /* The init shares this thread's errno. These system calls cannot fail, so never set it. */
    call->init_pid = init;
    syscall(__NR_close, call->sandbox_end);
    syscall(__NR_wait4, init, NULL, __WALL, NULL);
    call->init_pid = 0;
}

const char *temp_dir(const struct call *call)
{
    const char *last = NULL;
    FOR_EACH_PATH (entry, call) {
        last = entry + 1;
    }
    return last;
}

static void *launcher_thread_main(void *arg)
{
    struct call *call = arg;
    const char *temp = call->policy.is_ahead ? temp_dir(call) : NULL;

    if (is_cancelled_during_delay(call)) {
        close(call->sandbox_end);
    } else if (temp != NULL && mkdir(temp, 0700) < 0) {
        send_report(call->sandbox_end, &(struct report){.kind = REPORT_STALE});
        close(call->sandbox_end);
    } else {
        run_init(call);
        call->temp_dir_remains = temp != NULL && rmdir(temp) < 0;
    }
    call->is_finished = true;
    return NULL;
}

static int start_launcher_thread(struct call *call)
{
    pthread_attr_t attr;
    pthread_attr_init(&attr);
    pthread_attr_setstacksize(&attr, THREAD_STACK_BYTES);

    /* The init and the command inherit this mask, so no signal handler of Python's runs in them. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int error = pthread_create(&call->launcher_thread, &attr, launcher_thread_main, call);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attr);
    return error;
}

struct call *launch_prepare(const struct policy *policy, const char *paths, size_t size)
{
    int pair[2];
    struct call *call = malloc(sizeof *call + size);
    if (call == NULL || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0) {
        free(call);
        return NULL;
    }
    *call = (struct call){
        .policy = *policy,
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
    memcpy(call->paths, paths, size);

    int error = start_launcher_thread(call);
    if (error != 0) {
        close(pair[0]);
        close(pair[1]);
        free(call);
        errno = error;
        return NULL;
    }
    return call;
}

int launch_channel(const struct call *call)
{
    return call->python_end;
}

int launch_init_pid(const struct call *call)
{
    return call->init_pid;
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

static int send_fds(int channel, const int *fds, int count)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(COMMAND_FDS * sizeof *fds)] = {0};
    size_t size = (size_t)count * sizeof *fds;
    struct iovec byte = {.iov_base = "", .iov_len = 1};
    struct msghdr message = {
        .msg_iov = &byte,
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = CMSG_SPACE(size),
    };
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(size);
    memcpy(CMSG_DATA(header), fds, size);

    while (sendmsg(channel, &message, MSG_NOSIGNAL) < 0) {
        if (errno != EINTR) {
            return errno == ECONNRESET ? EPIPE : errno;
        }
    }
    return 0;
}

/* Stella's umask may have changed since the init copied it. umask() reads only by setting, so set
 * the earlier value: other threads notice nothing unless it did change. */
static void refresh_umask(struct call *call)
{
    int previous = call->umask;
    if (previous >= 0) {
        call->umask = (int)umask((mode_t)previous);
        if (call->umask != previous) {
            umask((mode_t)call->umask);
        }
    }
}

int launch_start(struct call *call, const char *strings, size_t size, int argc, const int *fds,
                 int fd_count, bool is_probe)
{
    if (call->strings != NULL || argc < 1 || fd_count > COMMAND_FDS) {
        return EINVAL;
    }
    call->strings = split_strings(strings, size, (size_t)argc);
    if (call->strings == NULL) {
        return ENOMEM;
    }
    call->argv = call->strings + 1;
    call->envp = call->argv + argc + 1;
    call->is_probe = is_probe;
    refresh_umask(call);
    return send_fds(call->python_end, fds, fd_count);
}

/* shutdown, not close: a fork of Python may hold a copy of this end. */
void launch_end(const struct call *call)
{
    shutdown(call->python_end, SHUT_WR);
}

bool launch_is_cleared(const struct call *call)
{
    return call->is_finished;
}

bool launch_release(struct call *call)
{
    shutdown(call->python_end, SHUT_RDWR);
    pthread_join(call->launcher_thread, NULL);
    close(call->python_end);
    bool temp_dir_remains = call->temp_dir_remains;
    free(call->strings);
    free(call);
    return temp_dir_remains;
}

void launch_hide_memory(bool hidden)
{
    prctl(PR_SET_DUMPABLE, hidden ? 0 : 1, 0, 0, 0);
}

/* A Python that was built against an old C library, as conda's is, has no os.memfd_create. */
int launch_new_file(void)
{
    return (int)syscall(__NR_memfd_create, "script", MFD_CLOEXEC | MFD_ALLOW_SEALING);
}

int launch_seal(int fd)
{
    return fcntl(fd, F_ADD_SEALS, F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE);
}
