/* The init: builds the sandbox, starts the command in it, and stays until the call is over. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "call.h"
#include "kernel.h"

enum {
    COMMAND_STACK_BYTES = 48 << 10
};

struct directory_entry {
    uint64_t inode, offset;
    unsigned short size;
    unsigned char type;
    char name[];
};

static bool is_inherited(const struct call *call, int number)
{
    FOR_EACH_INHERITED (fd, call) {
        if (*fd == number) {
            return true;
        }
    }
    return false;
}

static bool close_ranges(const struct call *call)
{
    int first = CHANNEL_FD + 1;
    FOR_EACH_INHERITED (fd, call) {
        if (first < *fd && syscall(NR_CLOSE_RANGE, first, *fd - 1, 0) < 0) {
            return false;
        }
        first = *fd + 1;
    }
    return syscall(NR_CLOSE_RANGE, first, ~0u, 0) == 0;
}

/* For kernels before 5.9, and for containers whose filter has not heard of close_range. */
static void close_listed_descriptors(const struct call *call)
{
    const char *step = "close inherited descriptors";
    int folder = (int)must(open("/proc/self/fd", O_RDONLY | O_DIRECTORY), step);
    _Alignas(struct directory_entry) char entries[2048];
    long size;
    while ((size = must(syscall(SYS_getdents64, folder, entries, sizeof entries), step)) > 0) {
        for (long at = 0; at < size;) {
            const struct directory_entry *entry = (const void *)(entries + at);
            const char *name = entry->name;
            int fd = (int)take_number(&name);
            if (fd > CHANNEL_FD && fd != folder && !is_inherited(call, fd)) {
                close(fd);
            }
            at += entry->size;
        }
    }
    close(folder);
}

/* Copies of the channel hold the command's numbers, so nothing else takes one. */
static void arrange_descriptors(const struct call *call)
{
    const char *step = "close inherited descriptors";
    if (call->far_end != CHANNEL_FD && dup3(call->far_end, CHANNEL_FD, O_CLOEXEC) < 0) {
        report_failure(call->far_end, step, "");
        _exit(1);
    }
    for (int fd = call->policy.shares_stdio ? STDERR_FILENO + 1 : 0; fd < COMMAND_FDS; fd++) {
        must(dup3(CHANNEL_FD, fd, O_CLOEXEC), step);
    }
    if (!close_ranges(call)) {
        close_listed_descriptors(call);
    }
}

/* Returns whether kill(-1) now stops at the edge of the call. */
static bool confine(struct call *call)
{
    const struct policy *policy = &call->policy;
    if (policy->namespaces) {
        enter_namespaces(call);
    }
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "forbid new privileges");
    if (policy->landlock_abi > 0) {
        call->ruleset = build_ruleset(call);
    }
    if (policy->namespaces) {
        return getpid() == 1;
    }
    if (!confines_signals(policy)) {
        return false;
    }
    /* The command enforces the same rules again. That nests its domain in this one, so the init
     * can signal it and it cannot signal the init. A mistake here would let kill(-1) loose on the
     * user's other processes, hence the check on both sides. */
    bool reached_before = kill(call->owner, 0) == 0;
    enforce_ruleset(call->ruleset);
    return reached_before && kill(call->owner, 0) < 0 && errno == EPERM;
}

static int watch_children(void)
{
    const char *step = "watch for exits";
    struct sigaction by_default = {.sa_handler = SIG_DFL};
    sigset_t exits;
    sigemptyset(&exits);
    sigaddset(&exits, SIGCHLD);
    must(sigaction(SIGCHLD, &by_default, NULL), step);
    /* Orphans come here, so no double fork leaves the tree. */
    must(prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0), step);
    return (int)must(signalfd(-1, &exits, SFD_CLOEXEC | SFD_NONBLOCK), step);
}

/* vfork, but for the wait: that one is uninterruptible, and a prepared call would count towards
 * the load average. Sharing descriptors until the exec is what gets the init the listener. */
static pid_t start_command(struct call *call, char *stack_top)
{
    int flags = CLONE_VM | CLONE_FILES | CLONE_CHILD_CLEARTID | SIGCHLD;
    pid_t command = clone(command_main, stack_top, flags, call, NULL, NULL, &call->is_starting);
    must(command, "start the command");
    if (call->policy.shares_terminal) {
        /* The command stays in the terminal's job. The init must outlast a kill of that job. */
        setpgid(0, 0);
    }
    while (call->is_starting) {
        syscall(SYS_futex, &call->is_starting, WAIT_ON_FUTEX, 1, NULL);
    }
    return command;
}

static double seconds(struct timeval time)
{
    return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

static void report_exit(const struct tree *tree, bool lingers)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_CHILDREN, &usage);
    struct report report = {
        .kind = REPORT_EXITED,
        .number = tree->status,
        .lingers = lingers,
        .cpu_seconds = seconds(usage.ru_utime) + seconds(usage.ru_stime),
    };
    send_report(CHANNEL_FD, &report);
}

/* Returns false once Python has asked for the end, or has died. */
static bool relay_signal(const struct call *call, const struct tree *tree)
{
    unsigned char number;
    if (read(CHANNEL_FD, &number, 1) != 1) {
        return false;
    }
    if (!tree->has_exited) {
        kill(call->policy.shares_terminal ? tree->command : -tree->command, number);
    }
    return true;
}

/* Serve the call until the command exits or, if it has, until nothing is left. Returns whether
 * the call is still wanted. Reads no errno: a probe is using it. */
static bool serve(const struct call *call, struct tree *tree, int exits)
{
    bool had_exited = tree->has_exited;
    struct pollfd watched[] = {
        {.fd = exits, .events = POLLIN},
        {.fd = CHANNEL_FD, .events = POLLIN},
        {.fd = call->listener, .events = POLLIN},
    };
    for (;;) {
        if (poll(watched, sizeof watched / sizeof *watched, -1) < 0) {
            continue;
        }
        if (watched[0].revents) {
            struct signalfd_siginfo signal;
            if (read(exits, &signal, sizeof signal) > 0 &&
                (!reap(tree) || tree->has_exited != had_exited)) {
                return true;
            }
        }
        if (watched[1].revents && !relay_signal(call, tree)) {
            return false;
        }
        if (watched[2].revents & POLLIN) {
            answer_notification(call);
        } else if (watched[2].revents & POLLHUP) {
            watched[2].fd = -1;
        }
    }
}

int init_main(void *argument)
{
    struct call *call = argument;
    _Alignas(16) char stack[COMMAND_STACK_BYTES];
    struct tree tree = {.status = SIGKILL};

    call->umask = (int)umask(0);
    arrange_descriptors(call);
    prctl(PR_SET_NAME, "sandbox-init", 0, 0, 0);
    if (!call->policy.shares_terminal) {
        must(setsid(), "leave the terminal");
    }
    tree.is_fenced = call->policy.confined && confine(call);
    int exits = watch_children();
    tree.command = start_command(call, stack + sizeof stack);
    for (int fd = 0; fd < COMMAND_FDS; fd++) {
        close(fd);
    }

    bool is_wanted = serve(call, &tree, exits);
    bool lingers = is_wanted && call->policy.may_linger && reap(&tree);
    if (lingers) {
        report_exit(&tree, true);
        serve(call, &tree, exits);
    }
    end_tree(&tree);
    report_exit(&tree, false);
    /* Taking the sandbox down now could keep Python, which has just been woken, from a core. */
    poll(&(struct pollfd){.fd = CHANNEL_FD, .events = POLLRDHUP}, 1, call->policy.delay_ms);
    return 0;
}
