/* Whatever the command sends to UDP port 53, at any address, goes to Python's stub.
 *
 * In a network namespace, the supervisor makes that address local and listens on it. Without one,
 * a UDP socket is one end of a socketpair, and the supervisor reads the other. */
#include <errno.h>
#include <string.h>
#include <sys/epoll.h>

#include "supervisor.h"

/* resolv.conf names at most three. */
#define MAX_STUBS 8
/* Any port will do as the local one of a socket that has none. */
#define EPHEMERAL_PORT 49152

long watch_queries(struct supervisor *supervisor, struct held_socket *held)
{
    if (supervisor->epoll_fd < 0 && (supervisor->epoll_fd = epoll_create1(0)) < 0) {
        return -errno;
    }
    struct epoll_event event = {.events = EPOLLIN | EPOLLRDHUP, .data.u64 = held->inode};
    return result_of(epoll_ctl(supervisor->epoll_fd, EPOLL_CTL_ADD, held->query_fd, &event));
}

/* `ip route add local ADDRESS dev lo`. An address on the interface would change what getaddrinfo
 * answers under AI_ADDRCONFIG. */
long add_local_route(const union address *address)
{
    size_t size;
    const void *host = host_of(address, &size);
    struct {
        struct nlmsghdr header;
        struct rtmsg route;
        struct nlattr device_attr;
        int device;
        struct nlattr host_attr;
        struct in6_addr host;
    } request = {
        .header.nlmsg_len = (uint32_t)(sizeof request - sizeof request.host + size),
        .header.nlmsg_type = RTM_NEWROUTE,
        .header.nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE,
        .route.rtm_family = (uint8_t)address->any.sa_family,
        .route.rtm_dst_len = (uint8_t)(size * 8),
        .route.rtm_table = RT_TABLE_LOCAL,
        .route.rtm_scope = RT_SCOPE_HOST,
        .route.rtm_type = RTN_LOCAL,
        .device_attr = {sizeof(struct nlattr) + sizeof(int), RTA_OIF},
        .device = LOOPBACK_IFINDEX,
        .host_attr = {(uint16_t)(sizeof(struct nlattr) + size), RTA_DST},
    };
    memcpy(&request.host, host, size);
    struct nlmsghdr reply[16];
    int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
    long result = netlink_request(fd, &request.header, reply, sizeof reply);
    close(fd);
    /* A resolver may be at one of the machine's addresses. */
    return result == -EEXIST ? 0 : result;
}

static long open_stub(struct supervisor *supervisor, struct held_socket *stub,
                      const union address *address)
{
    struct stat status;
    int fd = stub->query_fd = socket(address->any.sa_family, SOCK_DGRAM, 0);
    if (fd < 0 || setsockopt(fd, IPPROTO_IP, IP_FREEBIND, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, &address->any, size_of(address)) < 0 || fstat(fd, &status) < 0) {
        return -errno;
    }
    stub->inode = status.st_ino;
    long result = is_loopback(address) ? 0 : add_local_route(address);
    return result < 0 ? result : watch_queries(supervisor, stub);
}

static struct held_socket *stub_at(struct supervisor *supervisor, const union address *address)
{
    int count = 0;
    FOR_EACH_HELD (held, supervisor) {
        if (held->kind == SOCKET_DNS_STUB) {
            if (memcmp(&held->call.address, address, size_of(address)) == 0) {
                return held;
            }
            count++;
        }
    }
    struct held_socket *stub = count < MAX_STUBS ? add_held(supervisor, SOCKET_DNS_STUB) : NULL;
    if (stub != NULL && open_stub(supervisor, stub, address) < 0) {
        release_held(supervisor, stub);
        return NULL;
    }
    return stub;
}

long use_resolver(struct supervisor *supervisor, const struct call *call, struct held_socket *held)
{
    if (supervisor->options->namespaces) {
        held = stub_at(supervisor, &call->address);
    }
    if (held == NULL) {
        report_call(REPORT_DENIED, call, true);
        return -EACCES;
    }
    /* A query does not say who sent it, so it is attributed to the last to name the resolver. */
    held->call = *call;
    read_program(call, held->program);
    return 0;
}

/* Send one query to Python. `id` is -1 if no answer is wanted. Returns whether there was one. */
static bool forward_query(const struct held_socket *held, int id, struct query *query)
{
    bool has_resolver = port_of(&held->call.address) == DNS_PORT;
    struct report report = has_resolver ? report_of(REPORT_QUERY, &held->call) : (struct report){0};
    query->client_size = sizeof query->client;
    ssize_t size = recvfrom(held->query_fd, report.message, sizeof report.message, MSG_DONTWAIT,
                            &query->client.any, &query->client_size);
    if (size > 0 && has_resolver) {
        report.id = id;
        report.number = (int)size;
        memcpy(report.program, held->program, sizeof report.program);
        send_report(CHANNEL_FD, &report);
        query->inode = held->inode;
        query->is_open = true;
    }
    return size > 0;
}

/* A command that does not wait for its answer has still asked. */
void drain_queries(const struct held_socket *held)
{
    struct query unanswered;
    for (int left = MAX_HELD_SOCKETS; left > 0 && held->query_fd >= 0; left--) {
        if (!forward_query(held, -1, &unanswered)) {
            break;
        }
    }
}

void supervisor_handle_query(struct supervisor *supervisor)
{
    struct epoll_event event;
    int id = 0;
    while (id < MAX_QUESTIONS && supervisor->queries[id].is_open) {
        id++;
    }
    if (id == MAX_QUESTIONS || epoll_wait(supervisor->epoll_fd, &event, 1, 0) != 1) {
        return;
    }
    const struct held_socket *held = find_held(supervisor, event.data.u64);
    if (held != NULL && !forward_query(held, id, &supervisor->queries[id]) &&
        (event.events & EPOLLRDHUP)) {
        /* After a shutdown it would be readable for ever. */
        epoll_ctl(supervisor->epoll_fd, EPOLL_CTL_DEL, held->query_fd, NULL);
    }
    supervisor->open_queries += supervisor->queries[id].is_open;
}

void answer_query(struct supervisor *supervisor, const struct answer *answer)
{
    struct query *query = &supervisor->queries[answer->id];
    const struct held_socket *held = find_held(supervisor, query->inode);
    if (held != NULL && answer->number > 0) {
        bool is_stub = held->kind == SOCKET_DNS_STUB;
        sendto(held->query_fd, answer->message, (size_t)answer->number, MSG_DONTWAIT | MSG_NOSIGNAL,
               is_stub ? &query->client.any : NULL, is_stub ? query->client_size : 0);
    }
    query->is_open = false;
    supervisor->open_queries--;
}

/* Write an address as the kernel does: as much as fits at `target`, and its whole size. */
static long write_address(const struct supervisor *supervisor, const struct call *call,
                          const union address *address, uint64_t target, uint64_t size_target)
{
    socklen_t room, size = size_of(address);
    bool is_written = read_memory(call, size_target, &room, sizeof room) &&
                      write_memory(supervisor, call, target, address, room < size ? room : size) &&
                      write_memory(supervisor, call, size_target, &size, sizeof size);
    return is_written ? 0 : -EFAULT;
}

static long receive_from(const struct supervisor *supervisor, const struct call *call,
                         const struct held_socket *held, const union address *resolver)
{
    const uint64_t *args = call->notif.data.args;
    char message[DNS_MESSAGE_BYTES];
    size_t room = args[2] < sizeof message ? args[2] : sizeof message;
    long size = result_of(recv(held->fd, message, room, MSG_DONTWAIT | (args[3] & MSG_PEEK)));
    long result = write_address(supervisor, call, resolver, args[4], args[5]);
    if (size < 0) {
        return RESULT_CONTINUE;
    }
    bool is_written = write_memory(supervisor, call, args[1], message, (size_t)size);
    return result == 0 && is_written ? size : -EFAULT;
}

/* musl and c-ares check that a reply came from the resolver, and c-ares asks for its own address.
 * A receive that continues writes no address, since the peer has none, so the one written here
 * stays. Only its size is lost. */
long imitate_udp(struct supervisor *supervisor, const struct call *call)
{
    const uint64_t *args = call->notif.data.args;
    const struct held_socket *held = held_by_call(supervisor, call);
    if (held == NULL || held->kind != SOCKET_DNS_PAIR) {
        return RESULT_CONTINUE;
    }
    bool has_peer = held->call.name != NULL;
    union address peer = has_peer ? held->call.address : loopback_of(held->family, DNS_PORT);
    union address resolver = in_family(&peer, held->family);
    union address loopback = loopback_of(peer.any.sa_family, EPHEMERAL_PORT);
    union address own = in_family(&loopback, held->family);
    struct msghdr message;

    switch (call->notif.data.nr) {
    case __NR_getsockname:
        return write_address(supervisor, call, &own, args[1], args[2]);
    case __NR_recvfrom:
        return receive_from(supervisor, call, held, &resolver);
    case __NR_recvmsg:
        if (read_memory(call, args[1], &message, sizeof message) && message.msg_name != NULL) {
            write_address(supervisor, call, &resolver, (uintptr_t)message.msg_name,
                          args[1] + offsetof(struct msghdr, msg_namelen));
        }
        return RESULT_CONTINUE;
    default:
        /* setsockopt */
        return 0;
    }
}
