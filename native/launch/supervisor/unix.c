/* Unix sockets. From ABI 9 Landlock confines them, and this file only reports. Before that, it
 * makes each connect itself, and only to a socket that the command has bound. */
#include <errno.h>
#include <string.h>

#include "supervisor.h"

static bool is_abstract(const struct call *call)
{
    return call->address.un.sun_path[0] == '\0';
}

/* Open the file that the call names, as the target would find it. Returns an O_PATH descriptor. */
static long open_socket_file(const struct call *call)
{
    const struct sockaddr_un *address = &call->address.un;
    char name[sizeof address->sun_path + 1] = "", path[PROC_PATH_BYTES];
    memcpy(name, address->sun_path, sizeof address->sun_path);
    proc_path(path, (pid_t)call->notif.pid, *name == '/' ? "/root" : "/cwd/");
    append(path, sizeof path, name);
    return result_of(open(path, O_PATH));
}

/* An address that leads to this very file, whatever happens to its name meanwhile. */
static union address address_of_file(int file_fd)
{
    union address address = {.un = {.sun_family = AF_UNIX, .sun_path = "/proc/self/fd/"}};
    append_number(address.un.sun_path, sizeof address.un.sun_path, (unsigned long)file_fd);
    return address;
}

/* Whether a socket is bound to the file. Connecting a datagram socket sends it nothing. */
static bool is_bound(int file_fd)
{
    union address address = address_of_file(file_fd);
    struct stat file;
    if (fstat(file_fd, &file) < 0 || !S_ISSOCK(file.st_mode)) {
        return false;
    }
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    long result = result_of(connect(fd, &address.any, size_of(&address)));
    close(fd);
    return result != -ECONNREFUSED;
}

bool launch_is_bound(const char *path)
{
    int file_fd = open(path, O_PATH | O_CLOEXEC);
    if (file_fd < 0) {
        return false;
    }
    bool result = is_bound(file_fd);
    close(file_fd);
    return result;
}

/* Report the call, unless it would fail outside the sandbox too. Returns its negated errno. */
static long refuse(const struct supervisor *supervisor, const struct call *call)
{
    if (!is_abstract(call)) {
        long file_fd = open_socket_file(call);
        if (file_fd < 0) {
            return file_fd;
        }
        bool has_socket = is_bound((int)file_fd);
        if (!has_socket && is_on_layer(supervisor->layers, (int)file_fd)) {
            /* A layer gives the file another inode, to which nothing is bound. */
            struct report report = report_with_program(REPORT_DENIED, call);
            report.is_behind_layer = true;
            send_report(CHANNEL_FD, &report);
        }
        close((int)file_fd);
        if (!has_socket) {
            return -ECONNREFUSED;
        }
    }
    report_call(REPORT_DENIED, call, false);
    return -EACCES;
}

long unix_bind(struct supervisor *supervisor, const struct call *call)
{
    const struct held_socket *held = held_by_call(supervisor, call);
    if (held != NULL && held->kind == SOCKET_UNIX) {
        long result = add_listener(supervisor, held, &call->address);
        if (result < 0) {
            return result;
        }
    } else if (!landlock_scopes_unix_sockets(supervisor->options)) {
        report_call(REPORT_BIND_DENIED, call, false);
        return -EACCES;
    }
    report_call(REPORT_BOUND, call, false);
    /* The command makes the file itself, so its own limits on writing apply. */
    return RESULT_CONTINUE;
}

static long connect_to_file(struct supervisor *supervisor, const struct held_socket *held)
{
    long file_fd = open_socket_file(&held->call);
    if (file_fd < 0) {
        return file_fd;
    }
    union address address = address_of_file((int)file_fd);
    bool is_own = is_own_socket_file(supervisor, (int)file_fd);
    long result = is_own ? connect_now(held->fd, &address, size_of(&address))
                         : refuse(supervisor, &held->call);
    close((int)file_fd);
    return result;
}

/* An abstract name is not a file that can be held open, so the kernel must confine the init too. */
static long connect_to_abstract(const struct supervisor *supervisor, const struct held_socket *held)
{
    const struct call *call = &held->call;
    if (!supervisor->options->namespaces && !landlock_scopes_signals(supervisor->options)) {
        return refuse(supervisor, call);
    }
    long result = connect_now(held->fd, &call->address, call->size);
    if (result == -EPERM || result == -ECONNREFUSED) {
        refuse(supervisor, call);
    }
    return result;
}

long unix_retry(struct supervisor *supervisor, struct held_socket *held)
{
    long result = is_abstract(&held->call) ? connect_to_abstract(supervisor, held)
                                           : connect_to_file(supervisor, held);
    bool must_wait = result == -EAGAIN && held->is_awaited;
    held->state = must_wait ? SOCKET_CONNECTING : SOCKET_IDLE;
    if (result == 0) {
        release_held(supervisor, held);
    }
    return must_wait ? RESULT_LATER : result;
}

long unix_connect(struct supervisor *supervisor, const struct call *call)
{
    struct held_socket *held = held_by_call(supervisor, call);
    if (held == NULL || held->kind != SOCKET_UNIX) {
        return continue_connect(supervisor, refuse(supervisor, call));
    }
    if (held->state == SOCKET_CONNECTING) {
        respond(supervisor, held->call.notif.id, -EALREADY);
    }
    held->call = *call;
    held->is_awaited = is_blocking(held->fd);
    return unix_retry(supervisor, held);
}

long unix_send(const struct supervisor *supervisor, const struct call *call)
{
    long error = refuse(supervisor, call);
    return landlock_scopes_unix_sockets(supervisor->options) ? RESULT_CONTINUE : error;
}
