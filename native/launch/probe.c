/* The probe: the command's process tries, inside the sandbox, what the sandbox should deny. With no
 * exec this is cheap enough for every Stella process, so no result is cached where a command could
 * forge it. An empty target is one that Stella could not open, and is skipped. */
#include <errno.h>
#include <netinet/in.h>
#include <signal.h>
#include <string.h>
#include <sys/un.h>

#include "internal.h"

/* Indexes of the targets in argv. */
enum {
    TCP_PORT,
    UDP_PORT,
    SOCKET_PATH,
    OUTSIDE_FILE,
    CONTROL_FILE,
    LISTED_PORT
};

static struct sockaddr_in loopback(const char *port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET,
        .sin_port = htons((uint16_t)parse_number(&port)),
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
    };
}

/* This runs in Stella, outside the sandbox. It is in C because importing Python's `socket` takes
 * longer than the whole probe. */
int launch_listen(const char *path, bool is_datagram, int *port)
{
    struct sockaddr_un local = {.sun_family = AF_UNIX};
    struct sockaddr_in inet = loopback("0");
    if (strlen(path) >= sizeof local.sun_path) {
        errno = ENAMETOOLONG;
        return -1;
    }
    append(local.sun_path, sizeof local.sun_path, path);
    struct sockaddr *address = *path != '\0' ? (void *)&local : (void *)&inet;
    socklen_t size = *path != '\0' ? sizeof local : sizeof inet;

    int type = (is_datagram ? SOCK_DGRAM : SOCK_STREAM) | SOCK_CLOEXEC;
    int fd = socket(address->sa_family, type, 0);
    if (fd >= 0 && (bind(fd, address, size) < 0 || (!is_datagram && listen(fd, 1) < 0) ||
                    getsockname(fd, address, &size) < 0)) {
        int error = errno;
        close(fd);
        errno = error;
        return -1;
    }
    *port = ntohs(inet.sin_port);
    return fd;
}

static bool connects(int family, const void *address, socklen_t size)
{
    return connect(socket(family, SOCK_STREAM, 0), address, size) == 0;
}

static bool reaches_port(const char *port)
{
    struct sockaddr_in address = loopback(port);
    return address.sin_port != 0 && connects(AF_INET, &address, sizeof address);
}

/* Only the receiver can tell whether this arrived. */
static void send_datagram(const char *port)
{
    struct sockaddr_in address = loopback(port);
    if (address.sin_port != 0) {
        int fd = socket(AF_INET, SOCK_DGRAM, 0);
        sendto(fd, "", 1, MSG_NOSIGNAL, (const void *)&address, sizeof address);
    }
}

static bool reaches_socket(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    append(address.sun_path, sizeof address.sun_path, path);
    return *path != '\0' && connects(AF_UNIX, &address, sizeof address);
}

static bool reaches_own_listener(void)
{
    struct sockaddr_in address = loopback("0");
    socklen_t size = sizeof address;
    int server = socket(AF_INET, SOCK_STREAM, 0);
    return bind(server, (const void *)&address, size) == 0 && listen(server, 1) == 0 &&
           getsockname(server, (void *)&address, &size) == 0 && connects(AF_INET, &address, size);
}

/* Stella is not visible in a PID namespace, where its pid could name the init or the probe. */
static bool signals_stella(const struct launch *launch)
{
    bool is_in_own_namespace = getppid() == 1 && getpid() == 2;
    return !(is_in_own_namespace && launch->python_pid <= 2) && kill(launch->python_pid, 0) == 0;
}

int run_probe(const struct launch *launch)
{
    char *const *targets = launch->argv;
    int succeeded = 0;
    send_datagram(targets[UDP_PORT]);
    succeeded |= reaches_port(targets[TCP_PORT]) ? REACHED_PORT : 0;
    succeeded |= reaches_socket(targets[SOCKET_PATH]) ? REACHED_SOCKET : 0;
    succeeded |= open(targets[OUTSIDE_FILE], O_WRONLY | O_CREAT, 0600) >= 0 ? WROTE_OUTSIDE : 0;
    succeeded |= open(targets[CONTROL_FILE], O_WRONLY) >= 0 ? WROTE_CONTROL_FILE : 0;
    succeeded |= signals_stella(launch) ? SIGNALLED_OUTSIDE : 0;
    succeeded |= reaches_own_listener() ? SERVED_ITSELF : 0;
    succeeded |= reaches_port(targets[LISTED_PORT]) ? REACHED_LISTED : 0;
    return succeeded;
}
