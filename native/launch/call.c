/* A call's life as Python drives it, and the thread that keeps it. */
#include "call.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    INIT_STACK_BYTES = 128 << 10,
    KEEPER_STACK_BYTES = 512 << 10
};

static bool is_ended_during_delay(const struct call *call)
{
    struct pollfd channel = {.fd = call->far_end, .events = POLLIN | POLLRDHUP};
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
        report_failure(call->far_end, step, "");
        close(call->far_end);
        return;
    }

    /* errno is the init's from here on. Neither of these can fail, so neither writes to it. */
    call->init_pid = init;
    syscall(SYS_close, call->far_end);
    syscall(SYS_wait4, init, NULL, __WALL, NULL);
    call->init_pid = 0;
}

const char *temp_folder(const struct call *call)
{
    const char *last = NULL;
    FOR_EACH_PATH (entry, call) {
        last = entry + 1;
    }
    return last;
}

static void *keep(void *argument)
{
    struct call *call = argument;
    const char *temp = call->policy.is_ahead ? temp_folder(call) : NULL;

    if (is_ended_during_delay(call)) {
        close(call->far_end);
    } else if (temp != NULL && mkdir(temp, 0700) < 0) {
        send_report(call->far_end, &(struct report){.kind = REPORT_STALE});
        close(call->far_end);
    } else {
        run_init(call);
        call->has_left_temp = temp != NULL && rmdir(temp) < 0;
    }
    call->is_cleared = true;
    return NULL;
}

static int start_keeper(struct call *call)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, KEEPER_STACK_BYTES);

    /* Inherited all the way down, so none of Python's handlers runs in the wrong process. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&call->keeper, &attributes, keep, call);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return error;
}

struct call *launch_prepare(const struct policy *policy, const char *paths, size_t size)
{
    int ends[2];
    struct call *call = malloc(sizeof *call + size);
    if (call == NULL || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0) {
        free(call);
        return NULL;
    }
    *call = (struct call){
        .policy = *policy,
        .owner = getpid(),
        .uid = geteuid(),
        .gid = getegid(),
        .near_end = ends[0],
        .far_end = ends[1],
        .is_starting = 1,
        .umask = -1,
        .ruleset = -1,
        .listener = -1,
        .host_mounts = -1,
        .paths_size = size,
    };
    memcpy(call->paths, paths, size);

    int error = start_keeper(call);
    if (error != 0) {
        close(ends[0]);
        close(ends[1]);
        free(call);
        errno = error;
        return NULL;
    }
    return call;
}

int launch_channel(const struct call *call)
{
    return call->near_end;
}

int launch_init_pid(const struct call *call)
{
    return call->init_pid;
}

/* One allocation: the pointers, with a NULL after argv's and after envp's, and then the text. */
static char **split_words(const char *words, size_t size, size_t argc)
{
    size_t slots = 2;
    for (size_t at = 0; at < size; at += strlen(words + at) + 1) {
        slots++;
    }
    char **list = malloc(slots * sizeof *list + size);
    if (list == NULL) {
        return NULL;
    }
    char *text = memcpy(list + slots, words, size);
    for (size_t slot = 0; slot < slots; slot++) {
        bool is_end = slot == argc + 1 || slot == slots - 1;
        list[slot] = is_end ? NULL : text;
        text += is_end ? 0 : strlen(text) + 1;
    }
    return list;
}

static int send_descriptors(int channel, const int *fds, int count)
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

/* Stella's umask may have changed since the init took its copy. The only way to read one is to set
 * it, so set it to what it was then: other threads notice nothing unless it did change. */
static void refresh_umask(struct call *call)
{
    int before = call->umask;
    if (before >= 0) {
        call->umask = (int)umask((mode_t)before);
        if (call->umask != before) {
            umask((mode_t)call->umask);
        }
    }
}

int launch_start(struct call *call, const char *words, size_t size, int argc, const int *fds,
                 int fd_count, bool is_probe)
{
    if (call->words != NULL || argc < 1 || fd_count > COMMAND_FDS) {
        return EINVAL;
    }
    call->words = split_words(words, size, (size_t)argc);
    if (call->words == NULL) {
        return ENOMEM;
    }
    call->argv = call->words + 1;
    call->envp = call->argv + argc + 1;
    call->is_probe = is_probe;
    refresh_umask(call);
    return send_descriptors(call->near_end, fds, fd_count);
}

/* Closing would not do: a fork of Python may hold a copy of this end. */
void launch_end(const struct call *call)
{
    shutdown(call->near_end, SHUT_WR);
}

bool launch_is_cleared(const struct call *call)
{
    return call->is_cleared;
}

bool launch_release(struct call *call)
{
    shutdown(call->near_end, SHUT_RDWR);
    pthread_join(call->keeper, NULL);
    close(call->near_end);
    bool has_left_temp = call->has_left_temp;
    free(call->words);
    free(call);
    return has_left_temp;
}

void launch_hide_memory(bool hidden)
{
    prctl(PR_SET_DUMPABLE, hidden ? 0 : 1, 0, 0, 0);
}
