/* The seccomp supervisor, which runs in the init: see seccomp_unotify(2). It answers the filter's
 * notifications, and reports the addresses that the command tried.
 *
 * The command can change an address after it is read here. That can only falsify the report: its
 * sockets are dummies, or in an empty network namespace, or restricted by Landlock. */
#include <errno.h>
#include <netinet/in.h>
#include <string.h>

#include "internal.h"

#define DNS_PORT 53

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_storage storage;
};

/* The address that a system call was given, copied from the target process. */
struct address_arg {
    const char *name;
    union address address;
    size_t size;
    bool is_unreadable;
};

static const struct seccomp_notif_resp CONTINUE = {.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
static const struct seccomp_notif_resp DENY = {.error = -EACCES};
static const struct seccomp_notif_resp FAKE_SUCCESS = {.val = 0};

/* Answer socket() with a dummy, so that the program goes on to name an address. A dummy is one end
 * of a stream socketpair whose peer is closed, so it can never be connected elsewhere. */
static struct seccomp_notif_resp inject_dummy_socket(int notify_fd,
                                                     const struct seccomp_notif *request)
{
    int type = (int)request->data.args[1];
    int base_type = type & SOCK_TYPE_MASK;
    int pair[2];
    if ((base_type != SOCK_STREAM && base_type != SOCK_DGRAM && base_type != SOCK_SEQPACKET) ||
        socketpair(AF_UNIX, SOCK_STREAM | (type & SOCK_NONBLOCK), 0, pair) < 0) {
        return DENY;
    }
    close(pair[1]);
    struct seccomp_notif_addfd addfd = {
        .id = request->id,
        .srcfd = (uint32_t)pair[0],
        .newfd_flags = type & SOCK_CLOEXEC ? O_CLOEXEC : 0,
    };
    long fd = syscall(__NR_ioctl, notify_fd, SECCOMP_IOCTL_NOTIF_ADDFD, &addfd);
    close(pair[0]);
    return fd < 0 ? DENY : (struct seccomp_notif_resp){.val = fd};
}

static bool read_memory(uint32_t pid, uint64_t source, void *buffer, size_t size)
{
    struct iovec local = {.iov_base = buffer, .iov_len = size};
    struct iovec remote = {.iov_base = (void *)(uintptr_t)source, .iov_len = size};
    return syscall(__NR_process_vm_readv, pid, &local, 1, &remote, 1, 0) == (long)size;
}

static struct address_arg read_address_arg(const struct seccomp_notif *request)
{
    const uint64_t *args = request->data.args;
    struct address_arg arg = {.name = request->data.nr == __NR_bind ? "bind" : "connect"};
    uint64_t source = args[1];
    uint32_t size = (uint32_t)args[2];

    if (request->data.nr == __NR_sendto) {
        arg.name = "sendto";
        source = args[4];
        size = (uint32_t)args[5];
    } else if (request->data.nr == __NR_sendmsg || request->data.nr == __NR_sendmmsg) {
        /* An mmsghdr array starts with its first msghdr. Most messages have no address, so one that
         * cannot be read is assumed to have none. */
        struct msghdr message;
        bool is_read = read_memory(request->pid, source, &message, sizeof message);
        arg.name = request->data.nr == __NR_sendmsg ? "sendmsg" : "sendmmsg";
        source = is_read ? (uintptr_t)message.msg_name : 0;
        size = is_read ? message.msg_namelen : 0;
    }
    if (source != 0 && size <= sizeof arg.address) {
        arg.is_unreadable = !read_memory(request->pid, source, &arg.address, size);
        arg.size = arg.is_unreadable ? 0 : size;
    }
    return arg;
}

static void read_proc_link(uint32_t pid, const char *name, char *buffer, size_t capacity)
{
    char path[48] = "/proc/";
    append_number(path, sizeof path, pid);
    append(path, sizeof path, name);
    ssize_t size = readlink(path, buffer, capacity - 1);
    buffer[size > 0 ? size : 0] = '\0';
}

static void report_address(uint32_t pid, const struct address_arg *arg, bool denied)
{
    struct report report = {
        .kind = REPORT_ADDRESS,
        .denied = denied,
        .address_size = (unsigned)arg->size,
    };
    append(report.name, sizeof report.name, arg->name);
    memcpy(report.address, &arg->address, arg->size);

    read_proc_link(pid, "/exe", report.path, sizeof report.path);
    const char *slash = strrchr(report.path, '/');
    append(report.program, sizeof report.program, slash != NULL ? slash + 1 : "");
    read_proc_link(pid, "/cwd", report.path, sizeof report.path);
    send_report(CHANNEL_FD, &report);
}

static unsigned port_of(const union address *address)
{
    return ntohs(address->any.sa_family == AF_INET ? address->v4.sin_port : address->v6.sin6_port);
}

static bool is_wildcard(const union address *address)
{
    return address->any.sa_family == AF_INET ? address->v4.sin_addr.s_addr == INADDR_ANY
                                             : IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
}

/* In a network namespace, whether the command itself could be listening at this address. It may not
 * bind port 53, so that means the host's resolver, which is often on the loopback. */
static bool is_sandbox_local(const union address *address)
{
    const struct in6_addr *v6 = &address->v6.sin6_addr;
    if (port_of(address) == DNS_PORT) {
        return false;
    }
    if (is_wildcard(address)) {
        return true;
    }
    if (address->any.sa_family == AF_INET) {
        return ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    }
    return IN6_IS_ADDR_LOOPBACK(v6) ||
           (IN6_IS_ADDR_V4MAPPED(v6) && v6->s6_addr[12] == IN_LOOPBACKNET);
}

static struct seccomp_notif_resp check_address(const struct launch_options *options,
                                               const struct seccomp_notif *request)
{
    struct address_arg arg = read_address_arg(request);
    const union address *address = &arg.address;
    bool is_bind = request->data.nr == __NR_bind;
    bool denied = false;

    if (address->any.sa_family == AF_INET || address->any.sa_family == AF_INET6) {
        if (options->namespaces && (is_bind || is_sandbox_local(address))) {
            return CONTINUE;
        }
        /* A UDP client binds like this before it names its destination. */
        if (is_bind && is_wildcard(address) && port_of(address) == 0) {
            return FAKE_SUCCESS;
        }
        denied = true;
    } else if (address->any.sa_family == AF_UNIX) {
        denied = !landlock_scopes_unix_sockets(options);
    } else if (!arg.is_unreadable) {
        return CONTINUE;
    }
    report_address(request->pid, &arg, denied);
    return denied ? DENY : CONTINUE;
}

void handle_seccomp_notification(const struct launch *launch)
{
    struct seccomp_notif request = {0};
    /* Either ioctl fails if the target was killed or interrupted, and then it needs no response. */
    if (syscall(__NR_ioctl, launch->notify_fd, SECCOMP_IOCTL_NOTIF_RECV, &request) < 0) {
        return;
    }
    struct seccomp_notif_resp response = request.data.nr == __NR_socket
                                             ? inject_dummy_socket(launch->notify_fd, &request)
                                             : check_address(&launch->options, &request);
    response.id = request.id;
    syscall(__NR_ioctl, launch->notify_fd, SECCOMP_IOCTL_NOTIF_SEND, &response);
}
