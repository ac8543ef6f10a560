/* The init process. It sets up the sandbox, starts the command in it, and stays to supervise: it
 * reaps orphans, answers seccomp notifications, and kills whatever the command leaves behind. */
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "internal.h"

#define COMMAND_STACK_BYTES (48 << 10)

/* The command and its descendants. */
struct process_tree {
    pid_t command;
    int status;
    bool has_exited;
    /* kill(-1) reaches only the sandbox's processes, by a PID namespace or a Landlock scope. */
    bool can_kill_all;
};

static void close_fd_range(unsigned first, unsigned last)
{
    if (first > last || syscall(__NR_close_range, first, last, 0) == 0) {
        return;
    }
    /* For Linux before 5.9, and for containers whose seccomp filter rejects close_range. */
    const char *step = "close inherited descriptors";
    int dir_fd = (int)must(open("/proc/self/fd", O_RDONLY | O_DIRECTORY), step);
    _Alignas(struct linux_dirent64) char entries[2048];
    long size;
    while ((size = must(syscall(__NR_getdents64, dir_fd, entries, sizeof entries), step)) > 0) {
        for (long at = 0; at < size;) {
            const struct linux_dirent64 *entry = (const void *)(entries + at);
            const char *name = entry->d_name;
            unsigned long fd = parse_number(&name);
            if (first <= fd && fd <= last && (int)fd != dir_fd) {
                close((int)fd);
            }
            at += entry->d_reclen;
        }
    }
    close(dir_fd);
}

/* Move the channel to CHANNEL_FD and close the rest. Copies of it reserve descriptors 0 to 3. */
static void setup_fds(const struct launch *launch)
{
    const char *step = "close inherited descriptors";
    if (launch->sandbox_end != CHANNEL_FD && dup3(launch->sandbox_end, CHANNEL_FD, O_CLOEXEC) < 0) {
        report_failure(launch->sandbox_end, step, "");
        _exit(1);
    }
    for (int fd = 0; fd < COMMAND_FDS; fd++) {
        must(dup3(CHANNEL_FD, fd, O_CLOEXEC), step);
    }
    unsigned first = CHANNEL_FD + 1;
    FOR_EACH_PASSED_FD (fd, launch) {
        close_fd_range(first, (unsigned)*fd - 1);
        first = (unsigned)*fd + 1;
    }
    close_fd_range(first, ~0u);
}

/* Returns whether kill(-1) is then limited to the sandbox. */
static bool setup_sandbox(struct launch *launch)
{
    const struct launch_options *options = &launch->options;
    if (options->namespaces) {
        setup_namespaces(launch);
    }
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "forbid new privileges");
    if (options->landlock_abi > 0) {
        launch->ruleset_fd = create_landlock_ruleset(launch);
    }
    if (options->namespaces) {
        return getpid() == 1;
    }
    if (!landlock_scopes_signals(options)) {
        return false;
    }
    /* The command's Landlock domain is nested in this one, so the init can signal it but it cannot
     * signal the init. A mistake here would let kill(-1) reach the user's other processes, hence
     * the check before and after. */
    bool could_signal = kill(launch->python_pid, 0) == 0;
    landlock_scope_init(options);
    return could_signal && kill(launch->python_pid, 0) < 0 && errno == EPERM;
}

static int watch_sigchld(void)
{
    const char *step = "watch for exits";
    struct sigaction default_action = {.sa_handler = SIG_DFL};
    sigset_t sigchld;
    sigemptyset(&sigchld);
    sigaddset(&sigchld, SIGCHLD);
    must(sigaction(SIGCHLD, &default_action, NULL), step);
    /* Orphans are reparented to the init, so a double fork cannot leave the tree. */
    must(prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0), step);
    return (int)must(signalfd(-1, &sigchld, SFD_CLOEXEC | SFD_NONBLOCK), step);
}

static pid_t wait_child(struct process_tree *tree, int options)
{
    int status;
    pid_t pid = waitpid(-1, &status, options | __WALL);
    if (pid == tree->command && !tree->has_exited) {
        tree->status = status;
        tree->has_exited = true;
    }
    return pid;
}

/* Reap every zombie. Returns whether any child is left. */
static bool reap(struct process_tree *tree)
{
    pid_t pid;
    while ((pid = wait_child(tree, WNOHANG)) > 0) {
    }
    return pid == 0;
}

/* Only the init reaps its children, so none of these pids can have been reused. */
static bool kill_children(void)
{
    char list[4096];
    int fd = open("/proc/thread-self/children", O_RDONLY);
    if (fd < 0) {
        return false;
    }
    ssize_t size = read(fd, list, sizeof list - 1);
    close(fd);
    list[size > 0 ? size : 0] = '\0';

    bool killed = false;
    const char *cursor = list;
    /* A pid with no space after it was truncated. The next round reads it again. */
    for (pid_t pid; (pid = (pid_t)parse_number(&cursor)) > 0 && *cursor++ == ' ';) {
        killed |= kill(pid, SIGKILL) == 0;
    }
    return killed;
}

static bool kill_generation(const struct process_tree *tree)
{
    if (tree->can_kill_all) {
        /* Atomic with respect to fork, so no new child escapes. */
        return kill(-1, SIGKILL) == 0;
    }
    bool killed = false;
    if (!tree->has_exited) {
        kill(-tree->command, SIGKILL);
        killed = kill(tree->command, SIGKILL) == 0;
    }
    return kill_children() || killed;
}

/* Kill one generation at a time: the children of those killed are reparented to the init. Gives up
 * only on processes that it may not signal, such as those an unconfined command ran with sudo. */
static void kill_tree(struct process_tree *tree)
{
    while (reap(tree) && kill_generation(tree)) {
        wait_child(tree, 0);
    }
}

static double seconds(struct timeval time)
{
    return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

static void report_exit(const struct process_tree *tree, bool has_background)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_CHILDREN, &usage);
    struct report report = {
        .kind = REPORT_EXITED,
        .number = tree->status,
        .has_background = has_background,
        .cpu_seconds = seconds(usage.ru_utime) + seconds(usage.ru_stime),
    };
    send_report(CHANNEL_FD, &report);
}

/* Handle one message from Python. Returns false after launch_kill, or if Python has died. */
static bool read_channel(const struct launch *launch, const struct process_tree *tree)
{
    union {
        unsigned char signal;
        struct answer answer;
    } message;
    ssize_t size = read(CHANNEL_FD, &message, sizeof message);
    if (size == sizeof message.answer) {
        supervisor_handle_answer(launch->supervisor, &message.answer);
    } else if (size == sizeof message.signal && !tree->has_exited) {
        kill(launch->options.shares_terminal ? tree->command : -tree->command, message.signal);
    }
    return size > 0;
}

/* The event loop. Runs until the command exits or, if it already has, until no child is left.
 * Returns false if the channel closed first. A probe shares errno with the init, which therefore
 * reads it only in the supervisor, while the probe waits for its response. */
static bool supervise(struct launch *launch, struct process_tree *tree, int sigchld)
{
    bool had_exited = tree->has_exited;
    struct pollfd fds[] = {
        {.fd = sigchld, .events = POLLIN},
        {.fd = CHANNEL_FD, .events = POLLIN},
        {.fd = launch->notify_fd, .events = POLLIN},
        {.fd = -1, .events = POLLIN},
        {.fd = start_layer_timer(launch), .events = POLLIN},
    };
    for (;;) {
        struct supervisor_wait wait = supervisor_prepare_wait(launch->supervisor);
        fds[2].events = wait.takes_calls ? POLLIN : 0;
        fds[3].fd = wait.query_fd;
        if (poll(fds, sizeof fds / sizeof *fds, wait.timeout_ms) < 0) {
            continue;
        }
        if (fds[0].revents) {
            struct signalfd_siginfo signal;
            if (read(sigchld, &signal, sizeof signal) > 0 &&
                (!reap(tree) || tree->has_exited != had_exited)) {
                return true;
            }
        }
        if (fds[1].revents && !read_channel(launch, tree)) {
            return false;
        }
        if (fds[3].revents) {
            supervisor_handle_query(launch->supervisor);
        }
        if (fds[4].revents) {
            refresh_layer(launch, fds[4].fd);
        }
        if (fds[2].revents & POLLIN) {
            supervisor_handle_call(launch);
        } else if (fds[2].revents & POLLHUP) {
            fds[2].fd = -1;
        }
    }
}

int init_main(void *arg)
{
    struct launch *launch = arg;
    _Alignas(16) char stack[COMMAND_STACK_BYTES];
    struct process_tree tree = {.status = SIGKILL};

    launch->umask = (int)umask(0);
    setup_fds(launch);
    prctl(PR_SET_NAME, "sandbox-init", 0, 0, 0);
    if (!launch->options.shares_terminal) {
        must(setsid(), "leave the terminal");
    }
    tree.can_kill_all = launch->options.confined && setup_sandbox(launch);
    int sigchld = watch_sigchld();
    tree.command = start_command(launch, stack + sizeof stack);
    for (int fd = 0; fd < COMMAND_FDS; fd++) {
        close(fd);
    }

    bool is_channel_open = supervise(launch, &tree, sigchld);
    bool has_background = is_channel_open && launch->options.allow_background && reap(&tree);
    if (has_background) {
        report_exit(&tree, true);
        supervise(launch, &tree, sigchld);
    }
    kill_tree(&tree);
    supervisor_finish(launch->supervisor);
    report_leftovers(launch);
    report_exit(&tree, false);
    /* Delay the teardown, which would compete for a CPU with Python just as the report wakes it. */
    poll(&(struct pollfd){.fd = CHANNEL_FD, .events = POLLRDHUP}, 1, launch->options.delay_ms);
    return 0;
}
