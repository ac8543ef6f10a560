/* Whose listener is at an address. The supervisor keeps no copy of a listener, which would hold its
 * port open, so it remembers each by its cookie and asks the kernel: see sock_diag(7). */
#include <errno.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "supervisor.h"

union diag_reply {
    struct nlmsghdr header;
    char bytes[1024];
};

int open_sock_diag(void)
{
    return socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
}

long netlink_request(int fd, struct nlmsghdr *request, struct nlmsghdr *reply, size_t capacity)
{
    /* The kernel queues its reply before the send returns. */
    if (send(fd, request, request->nlmsg_len, 0) < 0 ||
        recv(fd, reply, capacity, MSG_DONTWAIT) < 0) {
        return -errno;
    }
    return reply->nlmsg_type == NLMSG_ERROR ? *(const int *)(reply + 1) : 0;
}

static struct nlmsghdr diag_header(size_t size)
{
    return (struct nlmsghdr){
        .nlmsg_len = (uint32_t)size,
        .nlmsg_type = SOCK_DIAG_BY_FAMILY,
        .nlmsg_flags = NLM_F_REQUEST,
    };
}

long find_listener(int diag_fd, const union address *address, bool is_udp, uint64_t *cookie)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {
        .header = diag_header(sizeof request),
        .body.sdiag_family = (uint8_t)address->any.sa_family,
        .body.sdiag_protocol = is_udp ? IPPROTO_UDP : IPPROTO_TCP,
        .body.id.idiag_if = LOOPBACK_IFINDEX,
        .body.id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE},
    };
    /* This is the lookup that a packet gets. udp_diag has its source and destination swapped. */
    struct inet_diag_sockid *id = &request.body.id;
    size_t size;
    const void *host = host_of(address, &size);
    memcpy(is_udp ? id->idiag_dst : id->idiag_src, host, size);
    *(is_udp ? &id->idiag_dport : &id->idiag_sport) = htons((uint16_t)port_of(address));

    union diag_reply reply;
    long result = netlink_request(diag_fd, &request.header, &reply.header, sizeof reply);
    if (result == 0) {
        const struct inet_diag_msg *found = (const void *)(&reply.header + 1);
        *cookie = (uint64_t)found->id.idiag_cookie[1] << 32 | found->id.idiag_cookie[0];
    }
    return result;
}

bool launch_has_listener(const char *address, size_t size, bool is_udp)
{
    union address copy = {0};
    memcpy(&copy, address, size < sizeof copy ? size : sizeof copy);
    uint64_t cookie;
    int diag_fd = open_sock_diag();
    long result = find_listener(diag_fd, &copy, is_udp, &cookie);
    close(diag_fd);
    return result == 0;
}

bool is_own_listener(const struct supervisor *supervisor, uint64_t cookie)
{
    for (size_t index = supervisor->listener_count; index-- > 0;) {
        if (supervisor->listeners[index].cookie == cookie) {
            return true;
        }
    }
    return false;
}

/* Returns 0 and the socket's file, which is all zeros if it has none, or a negated errno. */
static long find_socket_file(int diag_fd, const struct listener *listener,
                             struct unix_diag_vfs *file)
{
    struct {
        struct nlmsghdr header;
        struct unix_diag_req body;
    } request = {
        .header = diag_header(sizeof request),
        .body.sdiag_family = AF_UNIX,
        .body.udiag_ino = (uint32_t)listener->inode,
        .body.udiag_show = UDIAG_SHOW_VFS,
        .body.udiag_cookie = {(uint32_t)listener->cookie, (uint32_t)(listener->cookie >> 32)},
    };
    union diag_reply reply;
    long result = netlink_request(diag_fd, &request.header, &reply.header, sizeof reply);

    /* The attributes come in the order of their numbers, and no lower one was asked for. */
    size_t offset = sizeof reply.header + sizeof(struct unix_diag_msg);
    const struct nlattr *first = (const void *)(reply.bytes + offset);
    *file = (struct unix_diag_vfs){0};
    if (result == 0 && reply.header.nlmsg_len >= offset + sizeof *first + sizeof *file &&
        first->nla_type == UNIX_DIAG_VFS) {
        memcpy(file, first + 1, sizeof *file);
    }
    return result;
}

/* The caller holds the file open and the socket holds its own, so equal numbers mean one file. */
bool is_own_socket_file(struct supervisor *supervisor, int file_fd)
{
    struct stat file;
    if (fstat(file_fd, &file) < 0) {
        return false;
    }
    uint32_t device = major(file.st_dev) << MINORBITS | minor(file.st_dev);
    /* An overlay of two file systems gives stat another device. No outsider can bind in ours. */
    bool is_any_device = is_on_layer(supervisor->layers, file_fd);
    for (size_t index = supervisor->listener_count; index-- > 0;) {
        struct listener *listener = &supervisor->listeners[index];
        struct unix_diag_vfs found;
        if (listener->address.any.sa_family != AF_UNIX) {
            continue;
        }
        if (find_socket_file(supervisor->diag_fd, listener, &found) < 0) {
            *listener = supervisor->listeners[--supervisor->listener_count];
        } else if ((is_any_device || found.udiag_vfs_dev == device) &&
                   found.udiag_vfs_ino == (uint32_t)file.st_ino) {
            return true;
        }
    }
    return false;
}

static bool may_be_open(const struct supervisor *supervisor, const struct listener *listener)
{
    if (listener->address.any.sa_family == AF_UNIX) {
        return find_socket_file(supervisor->diag_fd, listener, &(struct unix_diag_vfs){0}) == 0;
    }
    /* With SO_REUSEPORT, the lookup finds only one of those that share the address. */
    uint64_t cookie;
    return find_listener(supervisor->diag_fd, &listener->address, false, &cookie) == 0 &&
           is_own_listener(supervisor, cookie);
}

static void forget_closed_listeners(struct supervisor *supervisor)
{
    for (size_t index = supervisor->listener_count; index-- > 0;) {
        if (!may_be_open(supervisor, &supervisor->listeners[index])) {
            supervisor->listeners[index] = supervisor->listeners[--supervisor->listener_count];
        }
    }
}

long add_listener(struct supervisor *supervisor, const struct held_socket *held,
                  const union address *address)
{
    if (supervisor->listener_count == MAX_LISTENERS) {
        forget_closed_listeners(supervisor);
    }
    if (supervisor->listener_count == MAX_LISTENERS) {
        return -ENOBUFS;
    }
    struct listener listener = {.inode = held->inode, .address = *address};
    socklen_t size = sizeof listener.cookie;
    if (getsockopt(held->fd, SOL_SOCKET, SO_COOKIE, &listener.cookie, &size) < 0) {
        return -errno;
    }
    supervisor->listeners[supervisor->listener_count++] = listener;
    return 0;
}
