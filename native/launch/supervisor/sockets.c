/* Answers socket(), and holds a copy of each socket that it hands out.
 *
 * A copy is released when its socket listens or connects. Nothing tells the supervisor that the
 * command has closed a socket before that, so a sweep looks for each in the command's processes. */
#include <errno.h>
#include <string.h>

#include "supervisor.h"

/* `[sandbox] max_processes` by default. The sockets of any more are taken for closed. */
#define MAX_SWEPT_PROCESSES 4096

struct held_socket *find_held(struct supervisor *supervisor, ino_t inode)
{
    FOR_EACH_HELD (held, supervisor) {
        if (held->inode == inode) {
            return held;
        }
    }
    return NULL;
}

static struct held_socket *last_seen_at(struct supervisor *supervisor, pid_t pid, int fd)
{
    FOR_EACH_HELD (held, supervisor) {
        if (held->pid == pid && held->target_fd == fd) {
            return held;
        }
    }
    return NULL;
}

struct held_socket *held_by_call(struct supervisor *supervisor, const struct call *call)
{
    pid_t pid = (pid_t)call->notif.pid;
    int fd = (int)call->notif.data.args[0];
    if (supervisor->held_count == 0) {
        return NULL;
    }
    errno = 0;
    ino_t inode = socket_inode(pid, fd);
    /* A process that is not dumpable hides its descriptors, but keeps a loopback that is the call's
     * own. A wrong guess only makes the checked call on another of the command's sockets. */
    bool may_guess = errno == EACCES && supervisor->options->namespaces;
    return may_guess ? last_seen_at(supervisor, pid, fd) : find_held(supervisor, inode);
}

struct held_socket *add_held(struct supervisor *supervisor, enum socket_kind kind)
{
    if (supervisor->held_count == supervisor->held_limit) {
        sweep_held(supervisor, 1);
    }
    if (supervisor->held_count == supervisor->held_limit) {
        return NULL;
    }
    struct held_socket *held = &supervisor->held[supervisor->held_count++];
    *held = (struct held_socket){.kind = kind, .fd = -1, .query_fd = -1};
    return held;
}

void release_held(struct supervisor *supervisor, struct held_socket *held)
{
    if (held->query_fd >= 0) {
        drain_queries(held);
        close(held->query_fd);
    }
    close(held->fd);
    *held = supervisor->held[--supervisor->held_count];
}

/* The entries of a folder in /proc whose names are numbers. */
struct numbers {
    int fd;
    long at, size;
    _Alignas(struct linux_dirent64) char entries[2048];
};

static void open_numbers(struct numbers *numbers, pid_t pid, const char *name)
{
    char path[PROC_PATH_BYTES];
    proc_path(path, pid, name);
    numbers->fd = open(path, O_RDONLY | O_DIRECTORY);
    numbers->at = numbers->size = 0;
}

/* Returns -1 after the last, and closes the folder. */
static int next_number(struct numbers *numbers)
{
    for (;;) {
        if (numbers->at == numbers->size) {
            numbers->at = 0;
            numbers->size =
                syscall(__NR_getdents64, numbers->fd, numbers->entries, sizeof numbers->entries);
        }
        if (numbers->size <= 0) {
            close(numbers->fd);
            return -1;
        }
        const struct linux_dirent64 *entry = (const void *)(numbers->entries + numbers->at);
        const char *name = entry->d_name;
        numbers->at += entry->d_reclen;
        if (*name != '.') {
            return (int)parse_number(&name);
        }
    }
}

static size_t add_children(pid_t thread, pid_t *pids, size_t count)
{
    char path[PROC_PATH_BYTES], text[512];
    proc_path(path, thread, "/task/");
    append_number(path, sizeof path, (unsigned long)thread);
    append(path, sizeof path, "/children");
    int fd = open(path, O_RDONLY);
    pid_t pid = 0;
    for (ssize_t size; (size = read(fd, text, sizeof text)) > 0;) {
        for (ssize_t at = 0; at < size && count < MAX_SWEPT_PROCESSES; at++) {
            if (text[at] == ' ') {
                pids[count++] = pid;
            }
            pid = text[at] == ' ' ? 0 : pid * 10 + (text[at] - '0');
        }
    }
    close(fd);
    return count;
}

/* A process is read before its children are listed, so a socket cannot be missed by being passed
 * down through a fork. */
static void find_in_tree(struct supervisor *supervisor)
{
    pid_t pids[MAX_SWEPT_PROCESSES];
    size_t count = add_children(getpid(), pids, 0);
    for (size_t index = 0; index < count; index++) {
        struct numbers numbers;
        open_numbers(&numbers, pids[index], "/fd");
        for (int fd; (fd = next_number(&numbers)) >= 0;) {
            struct held_socket *held = find_held(supervisor, socket_inode(pids[index], fd));
            if (held != NULL) {
                held->pid = pids[index];
                held->target_fd = fd;
                held->misses = 0;
            }
        }
        open_numbers(&numbers, pids[index], "/task");
        for (pid_t thread; (thread = next_number(&numbers)) >= 0;) {
            count = add_children(thread, pids, count);
        }
    }
}

void sweep_held(struct supervisor *supervisor, int misses_to_release)
{
    bool is_any_missing = false;
    FOR_EACH_HELD (held, supervisor) {
        bool is_needed = held->kind == SOCKET_DNS_STUB || held->state == SOCKET_ASKING ||
                         socket_inode(held->pid, held->target_fd) == held->inode;
        held->misses = is_needed ? 0 : held->misses + 1;
        is_any_missing |= !is_needed;
    }
    if (is_any_missing) {
        find_in_tree(supervisor);
    }
    for (size_t index = supervisor->held_count; index-- > 0;) {
        if (supervisor->held[index].misses >= misses_to_release) {
            release_held(supervisor, &supervisor->held[index]);
        }
    }
}

bool is_blocking(int fd)
{
    return !(fcntl(fd, F_GETFL) & O_NONBLOCK);
}

long connect_now(int fd, const union address *address, socklen_t size)
{
    int flags = fcntl(fd, F_GETFL);
    bool blocks = !(flags & O_NONBLOCK);
    if (blocks) {
        fcntl(fd, F_SETFL, flags | O_NONBLOCK);
    }
    long result = result_of(connect(fd, &address->any, size));
    /* On the loopback the handshake is usually over by now, and a second call says so. */
    if (result == -EINPROGRESS) {
        result = result_of(connect(fd, &address->any, size));
    }
    if (blocks) {
        fcntl(fd, F_SETFL, flags);
    }
    return result;
}

/* Install a descriptor in the target, as the result of its call. Returns its number there. */
static long inject(const struct supervisor *supervisor, const struct call *call, int fd)
{
    struct seccomp_notif_addfd addfd = {
        .id = call->notif.id,
        .flags = SECCOMP_ADDFD_FLAG_SEND,
        .srcfd = (uint32_t)fd,
        .newfd_flags = call->notif.data.args[1] & SOCK_CLOEXEC ? O_CLOEXEC : 0,
    };
    int notify_fd = supervisor->notify_fd;
    long result = result_of(syscall(__NR_ioctl, notify_fd, SECCOMP_IOCTL_NOTIF_ADDFD, &addfd));
    if (result == -EINVAL) {
        /* Before Linux 5.14, the response is a second step. */
        addfd.flags = 0;
        result = result_of(syscall(__NR_ioctl, notify_fd, SECCOMP_IOCTL_NOTIF_ADDFD, &addfd));
        respond(supervisor, call->notif.id, result);
    }
    return result;
}

/* A dummy lets a program go on to name an address, for the record. It is one end of a stream
 * socketpair whose peer is closed, so it can never be connected elsewhere, or listen. */
static long inject_dummy(const struct supervisor *supervisor, const struct call *call, int flags)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | flags, 0, pair) < 0) {
        return -errno;
    }
    close(pair[1]);
    long result = inject(supervisor, call, pair[0]);
    close(pair[0]);
    return result < 0 ? result : RESULT_LATER;
}

static long open_held(struct supervisor *supervisor, struct held_socket *held, int type)
{
    if (held->kind == SOCKET_DNS_PAIR) {
        /* It keeps the bounds of messages, and ignores the address of a send. */
        int pair[2];
        if (socketpair(AF_UNIX, SOCK_SEQPACKET | (type & SOCK_NONBLOCK), 0, pair) < 0) {
            return -errno;
        }
        held->fd = pair[0];
        held->query_fd = pair[1];
    } else if ((held->fd = socket(held->family, type, 0)) < 0) {
        return -errno;
    }
    struct stat status;
    if (fstat(held->fd, &status) < 0) {
        return -errno;
    }
    held->inode = status.st_ino;
    if (held->kind == SOCKET_DNS_PAIR) {
        return watch_queries(supervisor, held);
    }
    bool is_on_host = held->kind == SOCKET_TCP && !supervisor->options->namespaces;
    return is_on_host ? keep_on_loopback(held->fd) : 0;
}

static long inject_held(struct supervisor *supervisor, const struct call *call,
                        enum socket_kind kind, int type)
{
    struct held_socket *held = add_held(supervisor, kind);
    if (held == NULL) {
        return -ENOBUFS;
    }
    held->family = (int)call->notif.data.args[0];
    long result = open_held(supervisor, held, type);
    if (result < 0 || (result = inject(supervisor, call, held->fd)) < 0) {
        release_held(supervisor, held);
        return result;
    }
    struct held_socket *previous = last_seen_at(supervisor, (pid_t)call->notif.pid, (int)result);
    if (previous != NULL) {
        previous->target_fd = -1;
    }
    held->pid = (pid_t)call->notif.pid;
    held->target_fd = (int)result;
    return RESULT_LATER;
}

long create_socket(struct supervisor *supervisor, const struct call *call)
{
    const struct launch_options *options = supervisor->options;
    const uint64_t *args = call->notif.data.args;
    int type = (int)args[1] & SOCK_TYPE_MASK, flags = (int)args[1] & SOCK_NONBLOCK;
    int protocol = (int)args[2];

    if ((int)args[0] == AF_UNIX) {
        /* A datagram socket could send anywhere, since sends continue. */
        bool is_real = options->can_listen && (type == SOCK_STREAM || type == SOCK_SEQPACKET);
        return is_real ? inject_held(supervisor, call, SOCKET_UNIX, type | flags)
                       : inject_dummy(supervisor, call, flags);
    }
    if (type == SOCK_STREAM && (protocol == 0 || protocol == IPPROTO_TCP)) {
        return options->can_listen ? inject_held(supervisor, call, SOCKET_TCP, type | flags)
                                   : inject_dummy(supervisor, call, flags);
    }
    if (type == SOCK_DGRAM && (protocol == 0 || protocol == IPPROTO_UDP)) {
        enum socket_kind kind = options->namespaces ? SOCKET_UDP : SOCKET_DNS_PAIR;
        return inject_held(supervisor, call, kind, type | flags);
    }
    /* Landlock does not restrict MPTCP. Programs that try it first, as Go's do, fall back on TCP.
     */
    return type == SOCK_STREAM ? -EPROTONOSUPPORT : -EACCES;
}
