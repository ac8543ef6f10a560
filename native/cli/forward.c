/*
 * Hands `stella exec` and `stella call` to a running daemon. The arguments are read only to guess
 * which daemon to ask: it parses them itself, and declines what is not for it.
 *
 * Until the request is sent, any trouble leads to the cold path. From then on only the daemon's
 * word that nothing ran does, so no command runs twice.
 */
#define _GNU_SOURCE
#include "cli.h"

#ifdef __linux__
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "../launch/peer.h"

#define SECCOMP_SET_MODE_FILTER 1
#define SECCOMP_FILTER_FLAG_NEW_LISTENER (1UL << 3)

/* About what a cold start costs. A daemon that is busy or stuck for longer is not waited for. */
#define PATIENCE_MS 100
#define EXIT_TROUBLE 125
#define WORKSPACE_FLAG "--workspace"

static const int FORWARDED_SIGNALS[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

struct request {
    size_t size;
    char text[PEER_MAX_REQUEST_BYTES];
};

/* The workspace or a folder in it, if this may be a command that a daemon serves. */
static bool guess_folder(char **argv, char folder[PATH_MAX])
{
    const char *named = getenv("STELLA_WORKSPACE");
    bool is_served = false;

    for (char **word = argv + 1; *word != NULL && strcmp(*word, "--") != 0; word++) {
        is_served |= strcmp(*word, "exec") == 0 || strcmp(*word, "call") == 0;
        is_served |= strcmp(*word, "hooks") == 0 && word[1] != NULL &&
                     (strcmp(word[1], "handle") == 0 || strcmp(word[1], "run") == 0);
        if (strcmp(*word, WORKSPACE_FLAG) == 0) {
            named = word[1];
        } else if (strncmp(*word, WORKSPACE_FLAG "=", sizeof WORKSPACE_FLAG) == 0) {
            named = *word + sizeof WORKSPACE_FLAG;
        }
    }
    return is_served && (named && *named ? realpath(named, folder) : getcwd(folder, PATH_MAX));
}

/* There a connect could be recorded as a denial, and fail the outer command. Stella's filter
 * answers this call with EBUSY, and the kernel with EFAULT. */
static bool is_in_stellas_sandbox(void)
{
    return prctl(PR_GET_SECCOMP, 0, 0, 0, 0) > 0 &&
           syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, NULL) <
               0 &&
           errno == EBUSY;
}

/* Connect to the daemon of this folder, or of the nearest one above it that has one. */
static bool connect_upward(int fd, char *folder)
{
    for (;;) {
        struct sockaddr_un address = {.sun_family = AF_UNIX};
        peer_socket_name(folder, address.sun_path + 1);
        size_t size = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address.sun_path + 1);
        if (connect(fd, (struct sockaddr *)&address, (socklen_t)size) == 0) {
            return true;
        }
        char *slash = strrchr(folder, '/');
        if (errno != ECONNREFUSED || slash == NULL || slash == folder) {
            return false;
        }
        *slash = '\0';
    }
}

/* A terminal cannot be handed on, nor can a closed stream, whose number the socket has taken. */
static bool has_plain_stdio(int socket_fd)
{
    return socket_fd > STDERR_FILENO && !isatty(0) && !isatty(1) && !isatty(2);
}

static bool add_strings(struct request *request, char *const *strings)
{
    for (; *strings != NULL; strings++) {
        size_t size = strlen(*strings) + 1;
        if (size > sizeof request->text - request->size) {
            return false;
        }
        memcpy(request->text + request->size, *strings, size);
        request->size += size;
    }
    return true;
}

static bool build_request(struct request *request, int argc, char **argv)
{
    char mask[16], count[16], script[PATH_MAX];
    mode_t previous = umask(0);

    umask(previous);
    snprintf(mask, sizeof mask, "%u", (unsigned)previous);
    snprintf(count, sizeof count, "%d", argc - 1);
    return find_script(script) && add_strings(request, (char *[]){mask, count, script, NULL}) &&
           add_strings(request, argv + 1) && add_strings(request, environ);
}

static bool send_request(int fd, struct request *request)
{
    int fds[PEER_MAX_FDS] = {0, 1, 2, open(".", O_PATH | O_CLOEXEC)};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fds)] = {0};
    struct iovec part = {.iov_base = request->text, .iov_len = request->size};
    struct msghdr message = {
        .msg_iov = &part,
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof control,
    };
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);

    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(sizeof fds);
    memcpy(CMSG_DATA(header), fds, sizeof fds);
    bool is_sent = fds[3] >= 0 && sendmsg(fd, &message, MSG_NOSIGNAL) > 0;
    close(fds[3]);
    return is_sent;
}

/* Forward signals until the daemon replies. Returns only if it declined. */
static void await_reply(int fd, int signal_fd)
{
    struct pollfd fds[] = {{.fd = fd, .events = POLLIN}, {.fd = signal_fd, .events = POLLIN}};
    unsigned char reply[2], last_signal = 0;
    ssize_t size;

    do {
        struct signalfd_siginfo signal;
        if (poll(fds, 2, -1) > 0 && fds[1].revents && read(signal_fd, &signal, sizeof signal) > 0) {
            last_signal = (unsigned char)signal.ssi_signo;
            send(fd, &last_signal, 1, MSG_NOSIGNAL);
        }
        size = recv(fd, reply, sizeof reply, 0);
        /* Linux reports ECONNRESET once, ahead of the reply, if a message of ours went unread. */
    } while (size < 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNRESET));

    if (size == sizeof reply && reply[0] == PEER_EXITED) {
        exit(reply[1]);
    }
    if (size != sizeof reply || reply[0] != PEER_DECLINED) {
        signal(SIGPIPE, SIG_IGN);
        fputs("stella: the daemon died during this call, which was not run again; `stella runs` "
              "shows how far it got\n",
              stderr);
        exit(EXIT_TROUBLE);
    }
    if (last_signal != 0) {
        raise(last_signal);
    }
}

static void forward(int fd, struct request *request)
{
    sigset_t forwarded;
    sigemptyset(&forwarded);
    for (size_t index = 0; index < sizeof FORWARDED_SIGNALS / sizeof(int); index++) {
        sigaddset(&forwarded, FORWARDED_SIGNALS[index]);
    }
    int signal_fd = signalfd(-1, &forwarded, SFD_CLOEXEC | SFD_NONBLOCK);
    if (signal_fd < 0) {
        return;
    }
    sigprocmask(SIG_BLOCK, &forwarded, NULL);
    if (send_request(fd, request)) {
        await_reply(fd, signal_fd);
    }
    close(signal_fd);
    sigprocmask(SIG_UNBLOCK, &forwarded, NULL);
}

void try_daemon(int argc, char **argv)
{
    static struct request request;
    char folder[PATH_MAX];
    struct peer peer;
    struct peer_profile own;

    if (argc < 2 || !guess_folder(argv, folder) || is_in_stellas_sandbox()) {
        return;
    }
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0) {
        return;
    }
    if (has_plain_stdio(fd) && peer_has_default_signals() && connect_upward(fd, folder) &&
        build_request(&request, argc, argv)) {
        peer_read_own_profile(&own);
        /* Anyone can take the name, so the listener gets nothing until it has passed. */
        if (peer_handshake(&peer, fd, PATIENCE_MS) == NULL &&
            peer_difference(&peer, &own) == NULL) {
            forward(fd, &request);
        }
        peer_close(&peer);
    }
    close(fd);
}

#else

/* Elsewhere a peer's confinement cannot be shown, so there is no daemon. */
void try_daemon(int argc, char **argv)
{
    (void)argc;
    (void)argv;
}

#endif
