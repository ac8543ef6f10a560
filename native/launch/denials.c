/* Answer the filter's notifications, and report the addresses that a command tried.
 *
 * The command can change an address after it is read here. That can spoil the record, but nothing
 * more: its sockets are decoys, or in an empty network, or held in by Landlock.
 */
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "call.h"
#include "kernel.h"

enum {
    DNS_PORT = 53
};

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_storage storage;
};

struct attempted {
    const char *name;
    union address address;
    size_t size;
    bool is_unreadable;
};

static const struct response GO_ON = {.flags = RESPONSE_CONTINUE};
static const struct response REFUSED = {.error = -EACCES};
static const struct response PRETEND = {.value = 0};

/* One end of a stream pair: it is connected for good, to an end that is already closed. */
static struct response give_decoy(int listener, const struct notification *asked)
{
    int type = (int)asked->call.arguments[1];
    int kind = type & SOCKET_TYPE_MASK;
    int ends[2];
    if ((kind != SOCK_STREAM && kind != SOCK_DGRAM && kind != SOCK_SEQPACKET) ||
        socketpair(AF_UNIX, SOCK_STREAM | (type & SOCK_NONBLOCK), 0, ends) < 0) {
        return REFUSED;
    }
    close(ends[1]);
    struct added_fd added = {
        .id = asked->id,
        .source = (uint32_t)ends[0],
        .target_flags = type & SOCK_CLOEXEC ? O_CLOEXEC : 0,
    };
    long fd = syscall(SYS_ioctl, listener, LISTENER_ADD_FD, &added);
    close(ends[0]);
    return fd < 0 ? REFUSED : (struct response){.value = fd};
}

static bool read_memory(uint32_t pid, uint64_t from, void *into, size_t size)
{
    struct iovec here = {.iov_base = into, .iov_len = size};
    struct iovec there = {.iov_base = (void *)(uintptr_t)from, .iov_len = size};
    return syscall(SYS_process_vm_readv, pid, &here, 1, &there, 1, 0) == (long)size;
}

static struct attempted read_attempt(const struct notification *asked)
{
    const uint64_t *arguments = asked->call.arguments;
    struct attempted attempt = {.name = asked->call.number == SYS_bind ? "bind" : "connect"};
    uint64_t from = arguments[1];
    uint32_t size = (uint32_t)arguments[2];

    if (asked->call.number == SYS_sendto) {
        attempt.name = "sendto";
        from = arguments[4];
        size = (uint32_t)arguments[5];
    } else if (asked->call.number == SYS_sendmsg || asked->call.number == SYS_sendmmsg) {
        /* A batch starts with its first message. One that cannot be read most likely has no
         * address, as most have none. */
        struct msghdr message;
        bool is_read = read_memory(asked->pid, from, &message, sizeof message);
        attempt.name = asked->call.number == SYS_sendmsg ? "sendmsg" : "sendmmsg";
        from = is_read ? (uintptr_t)message.msg_name : 0;
        size = is_read ? message.msg_namelen : 0;
    }
    if (from != 0 && size <= sizeof attempt.address) {
        attempt.is_unreadable = !read_memory(asked->pid, from, &attempt.address, size);
        attempt.size = attempt.is_unreadable ? 0 : size;
    }
    return attempt;
}

static void read_process_link(uint32_t pid, const char *name, char *into, size_t capacity)
{
    char path[48] = "/proc/";
    append_number(path, sizeof path, pid);
    append(path, sizeof path, name);
    ssize_t size = readlink(path, into, capacity - 1);
    into[size > 0 ? size : 0] = '\0';
}

static void report_attempt(uint32_t pid, const struct attempted *attempt, bool refused)
{
    struct report report = {
        .kind = REPORT_ADDRESS,
        .refused = refused,
        .address_size = (unsigned)attempt->size,
    };
    append(report.name, sizeof report.name, attempt->name);
    memcpy(report.address, &attempt->address, attempt->size);

    read_process_link(pid, "/exe", report.path, sizeof report.path);
    const char *slash = strrchr(report.path, '/');
    append(report.program, sizeof report.program, slash != NULL ? slash + 1 : "");
    read_process_link(pid, "/cwd", report.path, sizeof report.path);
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

/* On a private loopback, whether the command could be serving there itself. It lacks the right to
 * serve DNS, so that port means the host's resolver, which many systems keep on the loopback. */
static bool is_own_server(const union address *address)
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

static struct response judge(const struct policy *policy, const struct notification *asked)
{
    struct attempted attempt = read_attempt(asked);
    const union address *address = &attempt.address;
    bool is_bind = asked->call.number == SYS_bind;
    bool refused = false;

    if (address->any.sa_family == AF_INET || address->any.sa_family == AF_INET6) {
        if (policy->namespaces && (is_bind || is_own_server(address))) {
            return GO_ON;
        }
        /* A UDP client does this before it says where it is sending. */
        if (is_bind && is_wildcard(address) && port_of(address) == 0) {
            return PRETEND;
        }
        refused = true;
    } else if (address->any.sa_family == AF_UNIX) {
        refused = !confines_unix_sockets(policy);
    } else if (!attempt.is_unreadable) {
        return GO_ON;
    }
    report_attempt(asked->pid, &attempt, refused);
    return refused ? REFUSED : GO_ON;
}

void answer_notification(const struct call *call)
{
    struct notification asked = {0};
    /* Either request fails if the caller has been killed or interrupted, and then wants nothing. */
    if (syscall(SYS_ioctl, call->listener, LISTENER_RECEIVE, &asked) < 0) {
        return;
    }
    struct response response = asked.call.number == SYS_socket ? give_decoy(call->listener, &asked)
                                                               : judge(&call->policy, &asked);
    response.id = asked.id;
    syscall(SYS_ioctl, call->listener, LISTENER_RESPOND, &response);
}
