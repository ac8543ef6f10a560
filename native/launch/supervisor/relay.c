/* A connect that Python may allow. If it does, the command's socket is connected to a new one on
 * the loopback, and that one is sent to Python's relay. The listener in between exists only for
 * that moment, so the relay has no port that another process or another call could use. */
#include <errno.h>
#include <poll.h>
#include <string.h>

#include "supervisor.h"

#define BACKLOG 16
#define HANDSHAKE_TIMEOUT_MS 1000

long ask_relay(struct supervisor *supervisor, struct held_socket *held)
{
    struct report report = report_of(REPORT_CONNECT, &held->call);
    report.id = (long long)held->inode;
    read_program(&held->call, report.program);
    send_report(CHANNEL_FD, &report);
    held->state = SOCKET_ASKING;
    held->is_awaited = true;
    supervisor->open_connects++;
    return RESULT_LATER;
}

static long start_listening(int fd, int family)
{
    union address address = loopback_of(family, 0);
    int level = family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6;
    int name = family == AF_INET ? IP_TTL : IPV6_UNICAST_HOPS;
    bool has_failed = setsockopt(fd, level, name, &(int){OWN_TTL}, sizeof(int)) < 0 ||
                      bind(fd, &address.any, size_of(&address)) < 0 || listen(fd, BACKLOG) < 0;
    return has_failed ? -errno : 0;
}

/* Accept the connection from this socket, and close any that a stranger made first. */
static long accept_from(int listener, int client_fd)
{
    union address local = local_address(client_fd), client = destination_of(&local);
    struct pollfd pending = {.fd = listener, .events = POLLIN};
    for (int left = BACKLOG; left > 0 && poll(&pending, 1, HANDSHAKE_TIMEOUT_MS) > 0; left--) {
        union address peer = {.storage = {0}};
        int fd = accept(listener, &peer.any, &(socklen_t){sizeof peer});
        if (fd < 0) {
            return -errno;
        }
        peer = destination_of(&peer);
        if (memcmp(&peer, &client, size_of(&client)) == 0) {
            return fd;
        }
        close(fd);
    }
    return -ETIMEDOUT;
}

/* Returns the other end of the command's socket. */
static long connect_to_new_socket(const struct supervisor *supervisor,
                                  const struct held_socket *held)
{
    int family = held->call.address.any.sa_family;
    int listener = socket(family, SOCK_STREAM | SOCK_NONBLOCK, 0);
    long result = listener < 0 ? -errno : start_listening(listener, family);
    if (result == 0 && (result = require_own_ttl(supervisor, held, true)) == 0) {
        union address local = local_address(listener), address = in_family(&local, held->family);
        result = connect_now(held->fd, &address, size_of(&address));
    }
    if (result == 0 || result == -EALREADY) {
        result = accept_from(listener, held->fd);
        if (result < 0) {
            shutdown(held->fd, SHUT_RDWR);
        }
    }
    close(listener);
    return result;
}

void answer_connect(struct supervisor *supervisor, const struct answer *answer)
{
    /* No sweep releases a socket that is asking. */
    struct held_socket *held = find_held(supervisor, (ino_t)answer->id);
    uint64_t call_id = held->call.notif.id;
    long result = answer->number != 0 ? -answer->number : connect_to_new_socket(supervisor, held);
    held->state = SOCKET_IDLE;
    supervisor->open_connects--;

    if (answer->number == 0) {
        struct report report = {.kind = REPORT_CONNECTED, .id = answer->id};
        int fd = (int)result;
        send_with_fds(CHANNEL_FD, &report, sizeof report, &fd, fd >= 0);
    }
    if (result >= 0) {
        close((int)result);
        require_own_ttl(supervisor, held, false);
        release_held(supervisor, held);
    }
    respond(supervisor, call_id, result < 0 ? result : 0);
}
