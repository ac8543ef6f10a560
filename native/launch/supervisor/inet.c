/* TCP and UDP. The command may serve on the loopback, and connect only to its own listeners.
 *
 * With no network namespace its sockets are on the host's loopback, and three things confine them:
 *   - SO_BINDTODEVICE, which only CAP_NET_RAW can undo, keeps each on the machine.
 *   - A connect is made only if the listener that would get it is the command's own.
 *   - Own listeners send with a TTL of 255, and a connecting socket drops anything lower, as in
 *     RFC 5082. So no handshake completes with a host process that takes the port after that check,
 *     or with one that a NAT rule leads to. The filter keeps the command from these options. */
#include <errno.h>
#include <poll.h>

#include "supervisor.h"

enum owner {
    OWNER_NONE,
    OWNER_COMMAND,
    OWNER_HOST
};

long keep_on_loopback(int fd)
{
    return result_of(setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "lo", sizeof "lo"));
}

static long set_int_option(int fd, int level, int name, int value)
{
    return result_of(setsockopt(fd, level, name, &value, sizeof value));
}

/* An IPv6 socket carries IPv4 too, under IPv4's options. */
static long set_ttl_option(const struct held_socket *held, int v4_name, int v6_name, int value)
{
    long result = set_int_option(held->fd, IPPROTO_IP, v4_name, value);
    bool has_v6 = result == 0 && held->family == AF_INET6;
    return has_v6 ? set_int_option(held->fd, IPPROTO_IPV6, v6_name, value) : result;
}

static enum owner owner_of(const struct supervisor *supervisor, const union address *destination,
                           bool is_udp)
{
    uint64_t cookie;
    long result = find_listener(supervisor->diag_fd, destination, is_udp, &cookie);
    if (supervisor->options->namespaces) {
        return result == 0 ? OWNER_COMMAND : OWNER_NONE;
    }
    if (result == -ENOENT) {
        return OWNER_NONE;
    }
    return result == 0 && is_own_listener(supervisor, cookie) ? OWNER_COMMAND : OWNER_HOST;
}

/* With SO_REUSEPORT the kernel would let the command share the port, and take the host's clients.
 */
static bool is_hosts_port(const struct supervisor *supervisor, const union address *local)
{
    union address destination = destination_of(local);
    return port_of(local) != 0 && owner_of(supervisor, &destination, false) == OWNER_HOST;
}

/* The init may have capabilities, and the command has none, so it gets no privileged port. */
static long bind_unprivileged(int fd, const struct call *call)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct saved[2];
    if (syscall(__NR_capget, &header, saved) < 0) {
        return -errno;
    }
    struct __user_cap_data_struct lowered[2] = {saved[0], saved[1]};
    lowered[0].effective = lowered[1].effective = 0;
    if (syscall(__NR_capset, &header, lowered) < 0) {
        return -errno;
    }
    long result = result_of(bind(fd, &call->address.any, call->size));
    syscall(__NR_capset, &header, saved);
    return result;
}

/* Programs find a free port by binding a socket and closing it, and its copy would keep the port.
 * Returns the entry again, which a sweep may have moved. */
static struct held_socket *release_closed(struct supervisor *supervisor, struct held_socket *held)
{
    ino_t inode = held->inode;
    sweep_held(supervisor, 1);
    return find_held(supervisor, inode);
}

static long bind_held(struct supervisor *supervisor, struct held_socket *held,
                      const struct call *call)
{
    if (is_hosts_port(supervisor, &call->address)) {
        return -EADDRINUSE;
    }
    long result = bind_unprivileged(held->fd, call);
    if (result == -EADDRINUSE && (held = release_closed(supervisor, held)) != NULL) {
        result = bind_unprivileged(held->fd, call);
    }
    return result;
}

long inet_bind(struct supervisor *supervisor, struct call *call)
{
    struct held_socket *held = held_by_call(supervisor, call);
    union address destination = destination_of(&call->address);
    bool namespaces = supervisor->options->namespaces;
    bool is_tcp = held != NULL && held->kind == SOCKET_TCP;
    long result;

    if (namespaces) {
        result = held != NULL ? bind_held(supervisor, held, call) : RESULT_CONTINUE;
    } else if (is_tcp && is_loopback(&destination)) {
        result = bind_held(supervisor, held, call);
    } else if (is_tcp && is_machine_address(supervisor, &destination)) {
        union address alias = loopback_alias(&destination);
        call->address = in_family(&alias, call->address.any.sa_family);
        bool is_taken = is_hosts_port(supervisor, &destination);
        result = is_taken ? -EADDRINUSE : bind_held(supervisor, held, call);
    } else if (is_wildcard(&call->address) && port_of(&call->address) == 0) {
        /* A client binds like this before it names its destination. */
        return 0;
    } else {
        report_call(REPORT_BIND_DENIED, call, held != NULL && !is_tcp);
        return is_tcp ? -EADDRNOTAVAIL : -EACCES;
    }
    if ((result == 0 || result == RESULT_CONTINUE) && port_of(&call->address) != 0) {
        report_call(REPORT_BOUND, call, false);
    }
    return result;
}

static long listen_held(struct supervisor *supervisor, const struct held_socket *held, int backlog)
{
    if (supervisor->options->namespaces) {
        return result_of(listen(held->fd, backlog));
    }
    union address local = local_address(held->fd);
    if (is_hosts_port(supervisor, &local)) {
        return -EADDRINUSE;
    }
    long result = set_ttl_option(held, IP_TTL, IPV6_UNICAST_HOPS, OWN_TTL);
    if (result < 0 || (result = result_of(listen(held->fd, backlog))) < 0) {
        return result;
    }
    /* An unbound socket has only now been given a port. */
    local = local_address(held->fd);
    union address destination = destination_of(&local);
    return add_listener(supervisor, held, &destination);
}

long inet_listen(struct supervisor *supervisor, const struct call *call)
{
    int backlog = (int)call->notif.data.args[1];
    struct held_socket *held = held_by_call(supervisor, call);
    if (held != NULL && held->kind == SOCKET_UNIX) {
        release_held(supervisor, held);
        return RESULT_CONTINUE;
    }
    if (held == NULL || held->kind != SOCKET_TCP || held->state != SOCKET_IDLE) {
        /* With a swapped descriptor, this makes a listener that the command cannot connect to. */
        return RESULT_CONTINUE;
    }
    long result = listen_held(supervisor, held, backlog);
    if (result == -EADDRINUSE && (held = release_closed(supervisor, held)) != NULL) {
        result = listen_held(supervisor, held, backlog);
    }
    if (result == 0) {
        release_held(supervisor, held);
    }
    return result;
}

long require_own_ttl(const struct supervisor *supervisor, const struct held_socket *held,
                     bool is_required)
{
    int ttl = is_required ? OWN_TTL : 0;
    bool namespaces = supervisor->options->namespaces;
    return namespaces ? 0 : set_ttl_option(held, IP_MINTTL, IPV6_MINHOPCOUNT, ttl);
}

/* Record how a connect went. A socket that failed stays held, since programs try again on it. */
static long finish_connect(struct supervisor *supervisor, struct held_socket *held, long result)
{
    if (result == -EALREADY) {
        held->state = SOCKET_CONNECTING;
        return held->is_awaited ? RESULT_LATER : -EINPROGRESS;
    }
    held->state = SOCKET_IDLE;
    if (result == 0 && held->kind == SOCKET_TCP) {
        /* The kernel's own resets have the default TTL. */
        require_own_ttl(supervisor, held, false);
        release_held(supervisor, held);
    }
    return result;
}

static long connect_held(struct supervisor *supervisor, struct held_socket *held)
{
    union address address = in_family(&held->call.address, held->family);
    long result = require_own_ttl(supervisor, held, true);
    if (result == 0) {
        result = connect_now(held->fd, &address, size_of(&address));
    }
    return finish_connect(supervisor, held, result);
}

long inet_retry(struct supervisor *supervisor, struct held_socket *held)
{
    struct pollfd state = {.fd = held->fd, .events = POLLOUT};
    if (poll(&state, 1, 0) == 0) {
        if (owner_of(supervisor, &held->call.address, false) != OWNER_COMMAND) {
            shutdown(held->fd, SHUT_RDWR);
        }
        return RESULT_LATER;
    }
    if (!(state.revents & POLLHUP)) {
        return finish_connect(supervisor, held, 0);
    }
    /* A caller that did not wait will read the socket's own error. */
    return finish_connect(supervisor, held, -ECONNREFUSED);
}

/* Report an attempt on an address at which the command does not listen. Returns its negated errno,
 * or 0 if the call may go on: a network namespace has its own answer for a port that nobody listens
 * on, and a datagram to such a port is simply lost. */
static long refuse(const struct supervisor *supervisor, const struct call *call, enum owner owner,
                   bool is_udp)
{
    if (owner == OWNER_HOST) {
        report_call(REPORT_DENIED, call, is_udp);
        return -EACCES;
    }
    if (supervisor->options->namespaces) {
        report_call(REPORT_UNSERVED, call, is_udp);
        return 0;
    }
    return is_udp ? 0 : -ECONNREFUSED;
}

/* Who listens at one of the machine's addresses. On the host's network, the command does only if it
 * listens at the alias, which then replaces the call's address. */
static enum owner check_machine_address(const struct supervisor *supervisor, struct call *call,
                                        bool is_udp)
{
    enum owner owner = owner_of(supervisor, &call->address, is_udp);
    if (supervisor->options->namespaces || owner == OWNER_HOST) {
        return owner;
    }
    union address alias = loopback_alias(&call->address);
    if (owner_of(supervisor, &alias, is_udp) != OWNER_COMMAND) {
        return OWNER_NONE;
    }
    call->address = alias;
    return OWNER_COMMAND;
}

/* Replace the call's address with the one that it would reach, and say who listens there. */
static enum owner check_destination(const struct supervisor *supervisor, struct call *call,
                                    bool is_udp)
{
    call->address = destination_of(&call->address);
    call->size = size_of(&call->address);
    if (is_loopback(&call->address)) {
        return owner_of(supervisor, &call->address, is_udp);
    }
    bool is_machine = is_machine_address(supervisor, &call->address);
    return is_machine ? check_machine_address(supervisor, call, is_udp) : OWNER_HOST;
}

static bool is_udp_call(const struct supervisor *supervisor, const struct call *call,
                        const struct held_socket *held)
{
    if (held != NULL) {
        return held->kind == SOCKET_UDP || held->kind == SOCKET_DNS_PAIR;
    }
    return supervisor->options->namespaces && is_udp_socket(call);
}

long inet_connect(struct supervisor *supervisor, struct call *call)
{
    const struct launch_options *options = supervisor->options;
    struct held_socket *held = held_by_call(supervisor, call);
    bool is_udp = is_udp_call(supervisor, call, held);
    enum owner owner = check_destination(supervisor, call, is_udp);

    if (held != NULL && held->kind == SOCKET_UNIX) {
        return -EINVAL;
    }
    if (held != NULL && held->state != SOCKET_IDLE) {
        /* A signal restarted the call, or a nonblocking caller is asking again. */
        if (!held->is_awaited) {
            return -EALREADY;
        }
        respond(supervisor, held->call.notif.id, -EALREADY);
        held->call.notif = call->notif;
        return RESULT_LATER;
    }
    if (is_udp && port_of(&call->address) == DNS_PORT) {
        long result = use_resolver(supervisor, call, held);
        if (result < 0) {
            return result;
        }
        held = held_by_call(supervisor, call);
    } else if (owner != OWNER_COMMAND && options->has_relay && held != NULL && !is_udp) {
        held->call = *call;
        return ask_relay(supervisor, held);
    } else if (owner != OWNER_COMMAND) {
        long error = refuse(supervisor, call, owner, is_udp);
        if (error < 0) {
            return error;
        }
    }
    if (held == NULL) {
        return options->namespaces ? continue_connect(supervisor, -EISCONN) : -EISCONN;
    }
    held->call = *call;
    if (held->kind == SOCKET_DNS_PAIR) {
        return 0;
    }
    held->is_awaited = is_blocking(held->fd);
    return connect_held(supervisor, held);
}

long inet_send(struct supervisor *supervisor, struct call *call, bool is_fast_open)
{
    struct held_socket *held = held_by_call(supervisor, call);
    bool is_udp = is_udp_call(supervisor, call, held);
    if (!is_udp && !is_fast_open) {
        return RESULT_CONTINUE;
    }
    enum owner owner = check_destination(supervisor, call, is_udp);
    long result = 0;
    if (is_udp && port_of(&call->address) == DNS_PORT) {
        result = use_resolver(supervisor, call, held);
    } else if (owner != OWNER_COMMAND) {
        result = refuse(supervisor, call, owner, is_udp);
    }
    /* The errno of a kernel that has Fast Open turned off, after which a program connects. */
    return result < 0 ? result : is_fast_open ? -EOPNOTSUPP : RESULT_CONTINUE;
}
