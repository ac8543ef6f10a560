/* The supervisor's entry points, which the init's event loop calls. */
#include <errno.h>
#include <sys/resource.h>
#include <time.h>

#include "supervisor.h"

/* Both are rare, so a timer serves: a listener whose backlog is full, and a socket that is closed
 * before it is connected. */
#define RETRY_MS 10
#define SWEEP_MS 250
/* A socket that is in flight between two processes is in neither's table for a moment. */
#define MISSES_TO_RELEASE 2
/* For the init's own descriptors, and those that one call needs for a moment. */
#define SPARE_FDS (MAX_PASS_FDS + 32)

long result_of(long returned)
{
    return returned < 0 ? -errno : returned;
}

void respond(const struct supervisor *supervisor, uint64_t id, long result)
{
    struct seccomp_notif_resp response = {.id = id};
    if (result == RESULT_LATER) {
        return;
    } else if (result == RESULT_CONTINUE) {
        response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    } else if (result < 0) {
        response.error = (int32_t)result;
    } else {
        response.val = result;
    }
    /* This fails if the target was killed or interrupted, and then it needs no response. */
    syscall(__NR_ioctl, supervisor->notify_fd, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

/* The one place that lets a `connect` continue. */
long continue_connect(const struct supervisor *supervisor, long otherwise)
{
    return landlock_scopes_unix_sockets(supervisor->options) ? RESULT_CONTINUE : otherwise;
}

static long now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Returns how many sockets can then be held. The command has started, so it keeps its own limit. */
static size_t raise_descriptor_limit(void)
{
    struct rlimit files = {0};
    syscall(__NR_prlimit64, 0, RLIMIT_NOFILE, NULL, &files);
    struct rlimit raised = {files.rlim_max, files.rlim_max};
    if (syscall(__NR_prlimit64, 0, RLIMIT_NOFILE, &raised, NULL) == 0) {
        files = raised;
    }
    /* An entry has up to two descriptors. */
    rlim_t room = files.rlim_cur > 2 * SPARE_FDS ? (files.rlim_cur - SPARE_FDS) / 2 : SPARE_FDS / 4;
    return room < MAX_HELD_SOCKETS ? room : MAX_HELD_SOCKETS;
}

static struct supervisor *start_supervisor(const struct launch *launch)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    struct supervisor *supervisor =
        mmap(NULL, sizeof *supervisor, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (supervisor == MAP_FAILED) {
        return NULL;
    }
    supervisor->options = &launch->options;
    supervisor->layers = &launch->layers;
    supervisor->notify_fd = launch->notify_fd;
    supervisor->diag_fd = open_sock_diag();
    supervisor->epoll_fd = -1;
    supervisor->next_sweep_ms = now_ms() + SWEEP_MS;

    supervisor->held_limit = raise_descriptor_limit();
    return supervisor;
}

void supervisor_free(struct supervisor *supervisor)
{
    if (supervisor != NULL) {
        munmap(supervisor, sizeof *supervisor);
    }
}

static bool is_inet(const struct call *call)
{
    int family = call->address.any.sa_family;
    /* The kernel takes an IPv6 address without its last field, the scope. */
    return (family == AF_INET && call->size >= sizeof call->address.v4) ||
           (family == AF_INET6 && call->size >= offsetof(struct sockaddr_in6, sin6_scope_id));
}

static long handle_bind(struct supervisor *supervisor, struct call *call)
{
    if (is_inet(call)) {
        return inet_bind(supervisor, call);
    }
    /* With a swapped address this binds a socket that is kept on the loopback. */
    return call->address.any.sa_family == AF_UNIX ? unix_bind(supervisor, call) : RESULT_CONTINUE;
}

static long handle_connect(struct supervisor *supervisor, struct call *call)
{
    int family = call->address.any.sa_family;
    if (call->is_unreadable) {
        report_call(REPORT_DENIED, call, false);
        return continue_connect(supervisor, -EACCES);
    }
    if (is_inet(call)) {
        return inet_connect(supervisor, call);
    }
    if (family == AF_UNIX) {
        return unix_connect(supervisor, call);
    }
    const struct held_socket *held = held_by_call(supervisor, call);
    if (family == AF_UNSPEC && held != NULL) {
        return held->kind == SOCKET_DNS_PAIR ? 0
                                             : connect_now(held->fd, &call->address, call->size);
    }
    /* A netlink socket talks to the kernel whether or not it is connected. */
    return continue_connect(supervisor, family == AF_NETLINK ? 0 : -EACCES);
}

static long handle_send(struct supervisor *supervisor, struct call *call)
{
    /* This flag makes a send connect. It is in a register, where the command cannot change it. */
    const struct seccomp_data *data = &call->notif.data;
    bool is_fast_open = data->args[data->nr == __NR_sendmsg ? 2 : 3] & MSG_FASTOPEN;
    if (is_inet(call)) {
        return inet_send(supervisor, call, is_fast_open);
    }
    if (call->is_unreadable) {
        report_call(REPORT_DENIED, call, false);
    }
    if (is_fast_open) {
        return -EOPNOTSUPP;
    }
    return call->address.any.sa_family == AF_UNIX ? unix_send(supervisor, call) : RESULT_CONTINUE;
}

static long handle_address(struct supervisor *supervisor, struct call *call)
{
    read_address(call);
    if (is_inet(call) && must_ask_for_addresses(supervisor, call)) {
        return ask_for_addresses(supervisor, call);
    }
    switch (call->notif.data.nr) {
    case __NR_bind:
        return handle_bind(supervisor, call);
    case __NR_connect:
        return handle_connect(supervisor, call);
    default:
        return handle_send(supervisor, call);
    }
}

static long dispatch(struct supervisor *supervisor, struct call *call)
{
    switch (call->notif.data.nr) {
    case __NR_socket:
        return create_socket(supervisor, call);
    case __NR_listen:
        return inet_listen(supervisor, call);
    case __NR_bind:
    case __NR_connect:
    case __NR_sendto:
    case __NR_sendmsg:
    case __NR_sendmmsg:
        return handle_address(supervisor, call);
    default:
        return imitate_udp(supervisor, call);
    }
}

void supervisor_handle_call(struct launch *launch)
{
    struct call call = {0};
    if (syscall(__NR_ioctl, launch->notify_fd, SECCOMP_IOCTL_NOTIF_RECV, &call.notif) < 0) {
        return;
    }
    if (launch->supervisor == NULL && (launch->supervisor = start_supervisor(launch)) == NULL) {
        struct seccomp_notif_resp response = {.id = call.notif.id, .error = -ENOMEM};
        syscall(__NR_ioctl, launch->notify_fd, SECCOMP_IOCTL_NOTIF_SEND, &response);
        return;
    }
    respond(launch->supervisor, call.notif.id, dispatch(launch->supervisor, &call));
}

void supervisor_handle_answer(struct supervisor *supervisor, const struct answer *answer)
{
    if (answer->kind != REPORT_ADDRESSES) {
        (answer->kind == REPORT_QUERY ? answer_query : answer_connect)(supervisor, answer);
        return;
    }
    answer_addresses(supervisor, answer);
    for (int index = 0; index < supervisor->machine.waiting_count; index++) {
        struct call call = {.notif = supervisor->machine.waiting[index]};
        if (is_waiting(supervisor, &call)) {
            respond(supervisor, call.notif.id, dispatch(supervisor, &call));
        }
    }
    supervisor->machine.waiting_count = 0;
}

static void retry_connect(struct supervisor *supervisor, struct held_socket *held)
{
    uint64_t id = held->call.notif.id;
    bool is_awaited = held->is_awaited;
    long result = (held->kind == SOCKET_UNIX ? unix_retry : inet_retry)(supervisor, held);
    if (is_awaited) {
        respond(supervisor, id, result);
    }
}

static void run_timers(struct supervisor *supervisor)
{
    long now = now_ms();
    if (now >= supervisor->next_retry_ms) {
        supervisor->next_retry_ms = now + RETRY_MS;
        /* Backwards, since a retry may release its entry. */
        for (size_t index = supervisor->held_count; index-- > 0;) {
            if (supervisor->held[index].state == SOCKET_CONNECTING) {
                retry_connect(supervisor, &supervisor->held[index]);
            }
        }
    }
    if (now >= supervisor->next_sweep_ms) {
        sweep_held(supervisor, MISSES_TO_RELEASE);
        supervisor->next_sweep_ms = now_ms() + SWEEP_MS;
    }
}

struct supervisor_wait supervisor_prepare_wait(struct supervisor *supervisor)
{
    struct supervisor_wait wait = {.timeout_ms = -1, .query_fd = -1, .takes_calls = true};
    if (supervisor == NULL) {
        return wait;
    }
    /* Each waiting call may become a connect that Python is asked about. */
    wait.takes_calls =
        supervisor->open_connects + supervisor->machine.waiting_count < MAX_QUESTIONS;
    if (supervisor->held_count == 0) {
        return wait;
    }
    run_timers(supervisor);
    FOR_EACH_HELD (held, supervisor) {
        if (held->state == SOCKET_CONNECTING) {
            wait.timeout_ms = RETRY_MS;
        } else if (held->fd >= 0 && wait.timeout_ms < 0) {
            wait.timeout_ms = SWEEP_MS;
        }
    }
    wait.query_fd = supervisor->open_queries < MAX_QUESTIONS ? supervisor->epoll_fd : -1;
    return wait;
}

void supervisor_finish(struct supervisor *supervisor)
{
    if (supervisor != NULL) {
        FOR_EACH_HELD (held, supervisor) {
            drain_queries(held);
        }
    }
}
