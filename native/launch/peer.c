/* Shows that the process at the other end of a socket is exactly as confined as this one.
 *
 * Which process. Each end opens /proc/PID for the pid of SO_PEERCRED, and only then makes up a
 * secret. It takes a message only if SCM_CREDENTIALS names that pid, and it reads the directory
 * after the answer has come. The read fails if the process has gone, so the pid cannot have been
 * reused in between, and a connection that was inherited or passed on is of no use. Unlike
 * SO_PEERPIDFD, this works before Linux 6.5.
 *
 * Landlock. /proc does not show a Landlock domain, but a process in one cannot read the links in
 * /proc of a process outside it. So the secret is the name of a memfd, which the other end must
 * read through /proc/PID/fd. If both can, they are in the same domain, or in none.
 *
 * The rest is compared in /proc. A process cannot shed its confinement, so what holds after a
 * message was received held when it was sent. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "peer.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef MFD_CLOEXEC
#define MFD_CLOEXEC 1U
#endif
#ifndef PR_GET_MDWE
#define PR_GET_MDWE 66
#endif
#define IOPRIO_WHO_PROCESS 1

#define PROTOCOL 0x53544c02u
#define SECRET_PREFIX "stella-peer-"
#define SECRET_LINK "/memfd:" SECRET_PREFIX
#define SECRET_CHARS 32
#define FIRST_LINK 7
#define COUNT(array) (sizeof(array) / sizeof *(array))

struct challenge {
    uint32_t protocol;
    int secret_fd;
    /* What a command inherits, and another process cannot always read. */
    int personality, securebits, mdwe;
};

struct property {
    const char *name, *difference;
};

static const struct property STATUS_LINES[] = {
    {"\nUid:", "the user differs"},
    {"\nGid:", "the group differs"},
    {"\nGroups:", "the groups differ"},
    {"\nNoNewPrivs:", "no_new_privs differs"},
    {"\nSeccomp:", "the seccomp mode differs"},
    {"\nSeccomp_filters:", "the number of seccomp filters differs"},
    {"\nCapInh:", "the capabilities differ"},
    {"\nCapPrm:", "the capabilities differ"},
    {"\nCapEff:", "the capabilities differ"},
    {"\nCapBnd:", "the capabilities differ"},
    {"\nCapAmb:", "the capabilities differ"},
    {"\nTracerPid:", "the tracer differs"},
    {"\nCpus_allowed:", "the CPU affinity differs"},
    {"\nMems_allowed:", "the memory nodes differ"},
};

/* What is read of a process in /proc: its status, other files, and then links. */
static const struct property PARTS[PEER_PROFILE_PARTS] = {
    {"status", "a process's status cannot be read in /proc"},
    {"cgroup", "the cgroup differs"},
    {"limits", "the resource limits differ"},
    {"oom_score_adj", "oom_score_adj differs"},
    {"attr/current", "the security label differs"},
    {"attr/apparmor/current", "the security label differs"},
    {"attr/smack/current", "the security label differs"},
    [FIRST_LINK] = {"ns/user", "the user namespace differs"},
    {"ns/mnt", "the mount namespace differs"},
    {"ns/net", "the network namespace differs"},
    {"ns/pid", "the PID namespace differs"},
    {"ns/pid_for_children", "the PID namespace differs"},
    {"ns/ipc", "the IPC namespace differs"},
    {"ns/uts", "the UTS namespace differs"},
    {"ns/cgroup", "the cgroup namespace differs"},
    {"ns/time_for_children", "the time namespace differs"},
    /* The path tells a bind mount of the root from the root. */
    {"root", "the root folder differs"},
};

void peer_socket_name(const char *workspace, char name[PEER_NAME_BYTES])
{
    /* FNV-1a. A collision only reaches a daemon that declines the call. */
    uint64_t hash = 0xcbf29ce484222325u;
    for (; *workspace != '\0'; workspace++) {
        hash = (hash ^ (unsigned char)*workspace) * 0x100000001b3u;
    }
    snprintf(name, PEER_NAME_BYTES, "stella-%u-%016llx", geteuid(), (unsigned long long)hash);
}

bool peer_has_default_signals(void)
{
    sigset_t blocked;
    sigemptyset(&blocked);
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (sigismember(&blocked, number) == 1 ||
            (number != SIGPIPE && number != SIGXFSZ && sigaction(number, NULL, &action) == 0 &&
             action.sa_handler == SIG_IGN)) {
            return false;
        }
    }
    return true;
}

long peer_receive(const struct peer *peer, void *data, size_t size, int *fds, int timeout_ms)
{
    _Alignas(struct cmsghdr) char
        control[CMSG_SPACE(sizeof(struct ucred)) + CMSG_SPACE(PEER_MAX_FDS * sizeof(int))];
    struct iovec part = {.iov_base = data, .iov_len = size};
    struct msghdr message = {
        .msg_iov = &part,
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof control,
    };
    struct ucred sender = {0};
    int received[PEER_MAX_FDS] = {-1, -1, -1, -1};

    if (poll(&(struct pollfd){.fd = peer->socket, .events = POLLIN}, 1, timeout_ms) <= 0) {
        return -1;
    }
    long length = recvmsg(peer->socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (length < 0) {
        return -1;
    }
    /* With SO_PASSCRED the credentials always come, and first, which leaves room for PEER_MAX_FDS.
     */
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (header != NULL && header->cmsg_type == SCM_CREDENTIALS) {
        memcpy(&sender, CMSG_DATA(header), sizeof sender);
        header = (struct cmsghdr *)(control + CMSG_SPACE(sizeof sender));
        if (message.msg_controllen > CMSG_SPACE(sizeof sender) && header->cmsg_type == SCM_RIGHTS) {
            memcpy(received, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
        }
    }
    bool is_good =
        length > 0 && sender.pid == peer->pid && !(message.msg_flags & (MSG_TRUNC | MSG_CTRUNC));
    for (int index = 0; index < PEER_MAX_FDS; index++) {
        if (is_good && fds != NULL) {
            fds[index] = received[index];
        } else if (received[index] >= 0) {
            close(received[index]);
        }
    }
    return is_good ? length : -1;
}

static int create_secret(char secret[SECRET_CHARS + 1])
{
    unsigned long long bits[2];
    char name[sizeof SECRET_PREFIX + SECRET_CHARS];
    if (syscall(SYS_getrandom, bits, sizeof bits, 0) != sizeof bits) {
        return -1;
    }
    snprintf(secret, SECRET_CHARS + 1, "%016llx%016llx", bits[0], bits[1]);
    snprintf(name, sizeof name, SECRET_PREFIX "%s", secret);
    return (int)syscall(SYS_memfd_create, name, MFD_CLOEXEC);
}

static bool send_message(const struct peer *peer, const void *data, size_t size)
{
    return send(peer->socket, data, size, MSG_NOSIGNAL | MSG_DONTWAIT) == (ssize_t)size;
}

static const char *exchange_secrets(const struct peer *peer, int secret_fd, const char *secret,
                                    int timeout_ms)
{
    const char *no_answer = "the other end stopped waiting, or did not answer";
    const char *hidden = "the Landlock domain differs, or /proc hides one process from the other";
    struct challenge theirs,
        ours = {PROTOCOL, secret_fd, personality(0xffffffff), prctl(PR_GET_SECUREBITS, 0, 0, 0, 0),
                prctl(PR_GET_MDWE, 0, 0, 0, 0)};
    char path[32], link[128] = "", answer[SECRET_CHARS];

    if (!send_message(peer, &ours, sizeof ours) ||
        peer_receive(peer, &theirs, sizeof theirs, NULL, timeout_ms) != sizeof theirs) {
        return no_answer;
    }
    if (theirs.protocol != PROTOCOL) {
        return "the version of Stella differs";
    }
    snprintf(path, sizeof path, "fd/%d", theirs.secret_fd);
    bool is_read = readlinkat(peer->proc_fd, path, link, sizeof link - 1) > 0 &&
                   strncmp(link, SECRET_LINK, strlen(SECRET_LINK)) == 0;
    if (!is_read) {
        memset(link, 0, sizeof link);
    }
    /* A wrong answer is sent too, so that both ends can say why. */
    if (!send_message(peer, link + strlen(SECRET_LINK), SECRET_CHARS) ||
        peer_receive(peer, answer, sizeof answer, NULL, timeout_ms) != sizeof answer) {
        return no_answer;
    }
    if (!is_read || memcmp(answer, secret, SECRET_CHARS) != 0) {
        /* The same test refuses a peer with fewer capabilities, or in another user namespace. */
        struct peer_profile own;
        peer_read_own_profile(&own);
        const char *difference = peer_difference(peer, &own);
        return difference != NULL && strstr(difference, "namespace") == NULL ? difference : hidden;
    }
    if (theirs.personality != ours.personality || theirs.securebits != ours.securebits) {
        return "the personality or the securebits differ";
    }
    if (theirs.mdwe != ours.mdwe) {
        return "memory-deny-write-execute differs";
    }
    return NULL;
}

const char *peer_handshake(struct peer *peer, int socket, int timeout_ms)
{
    struct ucred owner;
    char path[32], secret[SECRET_CHARS + 1];

    *peer = (struct peer){.socket = socket, .proc_fd = -1};
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &owner, &(socklen_t){sizeof owner}) < 0 ||
        owner.uid != geteuid()) {
        return "the user differs";
    }
    peer->pid = owner.pid;
    snprintf(path, sizeof path, "/proc/%d", owner.pid);
    peer->proc_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (peer->proc_fd < 0) {
        return "the other process is not in /proc";
    }
    int secret_fd = create_secret(secret);
    const char *why = "the kernel refused a system call";
    if (secret_fd >= 0) {
        if (setsockopt(socket, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) == 0) {
            why = exchange_secrets(peer, secret_fd, secret, timeout_ms);
        }
        close(secret_fd);
    }
    return why;
}

void peer_close(struct peer *peer)
{
    if (peer->proc_fd >= 0) {
        close(peer->proc_fd);
    }
    peer->proc_fd = -1;
}

/* Append a file or a link to a profile, with a NUL after it. */
static void add_text(struct peer_profile *profile, size_t index, int proc_fd, const char *name,
                     bool is_link)
{
    char *text = profile->text + profile->starts[index];
    long room = (long)(sizeof profile->text - PEER_PROFILE_PARTS) - profile->starts[index],
         size = 0;
    int fd = -1;

    if (room > 0 && is_link) {
        size = readlinkat(proc_fd, name, text, (size_t)room);
    } else if (room > 0) {
        fd = openat(proc_fd, name, O_RDONLY | O_CLOEXEC);
        size = fd < 0 ? -1 : read(fd, text, (size_t)room);
    }
    profile->errors[index] = size < 0 ? errno : size >= room ? EFBIG : 0;
    size = size < 0 ? 0 : size;
    text[size] = '\0';
    profile->starts[index + 1] = profile->starts[index] + (int)size + 1;
    if (fd >= 0) {
        close(fd);
    }
}

static void read_profile(struct peer_profile *profile, int proc_fd)
{
    profile->starts[0] = 0;
    for (size_t index = 0; index < COUNT(PARTS); index++) {
        add_text(profile, index, proc_fd, PARTS[index].name, index >= FIRST_LINK);
    }
}

void peer_read_own_profile(struct peer_profile *own)
{
    int fd = open("/proc/self", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    read_profile(own, fd);
    if (fd >= 0) {
        close(fd);
    }
}

static bool is_same(const struct peer_profile *own, const struct peer_profile *other, size_t index)
{
    int size = own->starts[index + 1] - own->starts[index], error = own->errors[index];
    if (error != 0) {
        /* This kernel has no such namespace, or no such security module. */
        return (error == ENOENT || error == EINVAL) && other->errors[index] == error;
    }
    return other->errors[index] == 0 && other->starts[index + 1] - other->starts[index] == size &&
           memcmp(own->text + own->starts[index], other->text + other->starts[index],
                  (size_t)size) == 0;
}

static const char *status_difference(const struct peer_profile *own,
                                     const struct peer_profile *other)
{
    const char *ours = own->text, *theirs = other->text;
    if (own->errors[0] != 0 || other->errors[0] != 0) {
        return PARTS[0].difference;
    }
    if (!strstr(ours, "\nNoNewPrivs:") ||
        !(strstr(ours, "\nSeccomp_filters:") || strstr(ours, "\nSeccomp:\t0"))) {
        return "this kernel does not show how many seccomp filters a process has";
    }
    /* The kernel escapes a newline in a process's name, so no name can forge a line. */
    for (size_t index = 0; index < COUNT(STATUS_LINES); index++) {
        const char *line = strstr(ours, STATUS_LINES[index].name);
        const char *its = strstr(theirs, STATUS_LINES[index].name);
        if (line != NULL && (its == NULL || strncmp(line, its, strcspn(line + 1, "\n") + 2))) {
            return STATUS_LINES[index].difference;
        }
    }
    return NULL;
}

static bool has_same_priority(int pid)
{
    return getpriority(PRIO_PROCESS, (id_t)pid) == getpriority(PRIO_PROCESS, 0) &&
           syscall(SYS_sched_getscheduler, pid) == syscall(SYS_sched_getscheduler, 0) &&
           syscall(SYS_ioprio_get, IOPRIO_WHO_PROCESS, pid) ==
               syscall(SYS_ioprio_get, IOPRIO_WHO_PROCESS, 0);
}

const char *peer_difference(const struct peer *peer, const struct peer_profile *own)
{
    struct peer_profile other;
    read_profile(&other, peer->proc_fd);

    const char *difference = status_difference(own, &other);
    for (size_t index = 1; difference == NULL && index < COUNT(PARTS); index++) {
        difference = is_same(own, &other, index) ? NULL : PARTS[index].difference;
    }
    if (difference != NULL) {
        return difference;
    }
    if (!has_same_priority(peer->pid)) {
        return "the scheduling priority differs";
    }
    /* Last, since it also shows that the process is still there. */
    struct stat ours, theirs;
    bool has_same_root = stat("/", &ours) == 0 && fstatat(peer->proc_fd, "root", &theirs, 0) == 0 &&
                         ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
    return has_same_root ? NULL : "the root folder differs";
}
