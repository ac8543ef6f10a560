/* The target, which is the thread that made a call: its memory, and its entries in /proc. */
#include <string.h>
#include <sys/xattr.h>

#include "supervisor.h"

void proc_path(char path[PROC_PATH_BYTES], pid_t pid, const char *name)
{
    strcpy(path, "/proc/");
    append_number(path, PROC_PATH_BYTES, (unsigned long)pid);
    append(path, PROC_PATH_BYTES, name);
}

void fd_path(char path[PROC_PATH_BYTES], pid_t pid, int fd)
{
    proc_path(path, pid, "/fd/");
    append_number(path, PROC_PATH_BYTES, (unsigned)fd);
}

static bool copy_memory(long nr, const struct call *call, uint64_t at, void *buffer, size_t size)
{
    struct iovec local = {.iov_base = buffer, .iov_len = size};
    struct iovec remote = {.iov_base = (void *)(uintptr_t)at, .iov_len = size};
    return syscall(nr, call->notif.pid, &local, 1, &remote, 1, 0) == (long)size;
}

bool read_memory(const struct call *call, uint64_t source, void *buffer, size_t size)
{
    return copy_memory(__NR_process_vm_readv, call, source, buffer, size);
}

bool is_waiting(const struct supervisor *supervisor, const struct call *call)
{
    int notify_fd = supervisor->notify_fd;
    return syscall(__NR_ioctl, notify_fd, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->notif.id) == 0;
}

bool write_memory(const struct supervisor *supervisor, const struct call *call, uint64_t target,
                  const void *buffer, size_t size)
{
    /* If the call is over, its pid and its buffers may be another's by now. */
    return is_waiting(supervisor, call) &&
           copy_memory(__NR_process_vm_writev, call, target, (void *)buffer, size);
}

void read_address(struct call *call)
{
    int nr = call->notif.data.nr;
    const uint64_t *args = call->notif.data.args;
    uint64_t source = args[1];
    uint32_t size = (uint32_t)args[2];

    call->name = nr == __NR_bind ? "bind" : "connect";
    if (nr == __NR_sendto) {
        call->name = "sendto";
        source = args[4];
        size = (uint32_t)args[5];
    } else if (nr == __NR_sendmsg || nr == __NR_sendmmsg) {
        /* An mmsghdr array starts with its first msghdr. Most messages have no address, so one that
         * cannot be read is assumed to have none. */
        struct msghdr message;
        bool is_read = read_memory(call, source, &message, sizeof message);
        call->name = nr == __NR_sendmsg ? "sendmsg" : "sendmmsg";
        source = is_read ? (uintptr_t)message.msg_name : 0;
        size = is_read ? message.msg_namelen : 0;
    }
    if (source != 0 && size <= sizeof call->address) {
        call->is_unreadable = !read_memory(call, source, &call->address, size);
        call->size = call->is_unreadable ? 0 : size;
    }
    if (call->size == 0) {
        call->address.any.sa_family = AF_MAX;
    }
}

static void read_link(const struct call *call, const char *name, char *buffer, size_t capacity)
{
    char path[PROC_PATH_BYTES];
    proc_path(path, (pid_t)call->notif.pid, name);
    ssize_t size = readlink(path, buffer, capacity - 1);
    buffer[size > 0 ? size : 0] = '\0';
}

void read_program(const struct call *call, char program[PROGRAM_BYTES])
{
    char path[1024];
    read_link(call, "/exe", path, sizeof path);
    const char *slash = strrchr(path, '/');
    program[0] = '\0';
    append(program, PROGRAM_BYTES, slash != NULL ? slash + 1 : "");
}

ino_t socket_inode(pid_t pid, int fd)
{
    /* Not stat, which would wait on the file system of whatever else is there. */
    const char prefix[] = "socket:[";
    char path[PROC_PATH_BYTES], link[32] = "";
    fd_path(path, pid, fd);
    if (readlink(path, link, sizeof link - 1) < 0 || strncmp(link, prefix, strlen(prefix)) != 0) {
        return 0;
    }
    const char *digits = link + strlen(prefix);
    return parse_number(&digits);
}

bool is_udp_socket(const struct call *call)
{
    char path[PROC_PATH_BYTES], protocol[32] = "";
    fd_path(path, (pid_t)call->notif.pid, (int)call->notif.data.args[0]);
    getxattr(path, "system.sockprotoname", protocol, sizeof protocol - 1);
    return strncmp(protocol, "UDP", 3) == 0;
}

struct report report_of(enum report_kind kind, const struct call *call)
{
    struct report report = {.kind = (int)kind, .address_size = call->size};
    append(report.name, sizeof report.name, call->name);
    memcpy(report.address, &call->address, call->size);
    return report;
}

struct report report_with_program(enum report_kind kind, const struct call *call)
{
    struct report report = report_of(kind, call);
    read_program(call, report.program);
    if (call->address.any.sa_family == AF_UNIX) {
        read_link(call, "/cwd", report.path, sizeof report.path);
    }
    return report;
}

void report_call(enum report_kind kind, const struct call *call, bool is_udp)
{
    struct report report = report_with_program(kind, call);
    report.is_udp = is_udp;
    send_report(CHANNEL_FD, &report);
}
