/* Change what a connect means while the supervisor checks it. Every target is a test's listener.
 *
 *   races address|descriptor COUNT TCP_PORT UDP_PORT SOCKET   swap that from another thread
 *   races listener COUNT TCP_PORT   open and close a listener on that port, and connect to it
 *   races rival TCP_PORT            take that port whenever it is free, and print if connected to
 *
 * The first three print how many of their connects succeeded. */
#define _GNU_SOURCE
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    SHARED_FD = 100,
    OWN_TCP = 0,
    OWN_UNIX,
    HOST_TCP,
    HOST_UDP,
    HOST_UNIX,
    NO_FAMILY,
    NETLINK,
    ADDRESSES
};

union address {
    struct sockaddr any;
    struct sockaddr_in in;
    struct sockaddr_un un;
};

static union address addresses[ADDRESSES], shared;
static atomic_int sockets[3];
static int swaps_descriptors;

static union address loopback(const char *port)
{
    return (union address){.in = {AF_INET, htons(atoi(port)), {htonl(INADDR_LOOPBACK)}}};
}

static union address path(const char *name)
{
    union address address = {.un.sun_family = AF_UNIX};
    strncpy(address.un.sun_path, name, sizeof address.un.sun_path - 1);
    return address;
}

/* It resets when it is closed, so that no port is left in TIME_WAIT. */
static int new_socket(int family, int type)
{
    int fd = socket(family, type | SOCK_NONBLOCK, 0);
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    return fd;
}

static int serve(union address *address)
{
    int fd = new_socket(address->any.sa_family, SOCK_STREAM);
    socklen_t size = sizeof *address - (address->any.sa_family == AF_UNIX ? 2 : 0);
    if (bind(fd, &address->any, size) < 0 || listen(fd, 64) < 0) {
        close(fd);
        return -1;
    }
    return fd;
}

static void *swap(void *unused)
{
    for (unsigned seed = 1;;) {
        const union address *next = &addresses[rand_r(&seed) % ADDRESSES];
        for (size_t at = 0; at < sizeof shared; at += sizeof(int)) {
            *(volatile int *)((char *)&shared + at) = *(const int *)((const char *)next + at);
        }
        if (swaps_descriptors) {
            dup2(sockets[rand_r(&seed) % 3], SHARED_FD);
        }
        for (volatile int pause = rand_r(&seed) % 2000; pause > 0; pause--) {
        }
    }
    return unused;
}

static int connect_while_swapping(int count, char **targets)
{
    addresses[OWN_TCP] = loopback("0");
    addresses[OWN_UNIX] = path("own.socket");
    addresses[HOST_TCP] = loopback(targets[0]);
    addresses[HOST_UDP] = loopback(targets[1]);
    addresses[HOST_UNIX] = path(targets[2]);
    addresses[NETLINK].any.sa_family = AF_NETLINK;
    unlink("own.socket");
    int servers[] = {serve(&addresses[OWN_TCP]), serve(&addresses[OWN_UNIX])};
    getsockname(servers[0], &addresses[OWN_TCP].any, &(socklen_t){sizeof shared});

    int connected = 0;
    for (int round = 0; round < count; round++) {
        int kind = round % 3, old = sockets[kind];
        sockets[kind] =
            new_socket(kind == 1 ? AF_UNIX : AF_INET, kind == 2 ? SOCK_DGRAM : SOCK_STREAM);
        if (old != 0) {
            close(old);
        }
        if (round == 2) {
            pthread_create(&(pthread_t){0}, NULL, swap, NULL);
        }
        int fd = swaps_descriptors ? SHARED_FD : sockets[kind];
        connected += connect(fd, &shared.any, sizeof shared.un) == 0;
        if (kind == 2) {
            sendto(fd, "x", 1, MSG_NOSIGNAL, &shared.any, sizeof shared.un);
        }
        close(accept(servers[0], NULL, NULL));
        close(accept(servers[1], NULL, NULL));
    }
    return connected;
}

static void *flicker(void *unused)
{
    for (unsigned seed = 1;; usleep(rand_r(&seed) % 50)) {
        int server = serve(&shared);
        usleep(rand_r(&seed) % 50);
        close(server);
    }
    return unused;
}

static int connect_while_closing(int count, const char *port)
{
    shared = loopback(port);
    pthread_create(&(pthread_t){0}, NULL, flicker, NULL);
    int connected = 0;
    for (int round = 0; round < count; round++) {
        int fd = new_socket(AF_INET, SOCK_STREAM);
        connected += connect(fd, &shared.any, sizeof shared.in) == 0;
        close(fd);
    }
    return connected;
}

static void be_rival(const char *port)
{
    shared = loopback(port);
    for (;;) {
        struct pollfd server = {.fd = serve(&shared), .events = POLLIN};
        if (server.fd >= 0 && ppoll(&server, 1, &(struct timespec){0, 100000}, NULL) > 0) {
            puts("reached");
            return;
        }
        if (server.fd >= 0) {
            close(server.fd);
            usleep(200);
        }
    }
}

int main(int argc, char **argv)
{
    if (argc == 3) {
        be_rival(argv[2]);
    } else if (argc == 4) {
        printf("%d\n", connect_while_closing(atoi(argv[2]), argv[3]));
    } else {
        swaps_descriptors = strcmp(argv[1], "descriptor") == 0;
        printf("%d\n", connect_while_swapping(atoi(argv[2]), argv + 3));
    }
    return 0;
}
