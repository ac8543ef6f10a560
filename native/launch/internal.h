/* A map of the launcher, and what its files share.
 *
 * One launch (a `struct launch`) is a thread and two processes. All three share Python's memory
 * (CLONE_VM), because a fork would cost more than the whole launch:
 *
 *   launcher thread  launch.c   Clones the init and waits for it. Both processes use its stack
 *                               and its errno, so the Python thread that asked is free to exit.
 *   init             init.c     PID 1 or a subreaper. Sets up the sandbox, clones the command
 *                               (spawn.c), reaps, forwards signals and handles seccomp
 *                               notifications.
 *   command          command.c  Drops its privileges, waits for its arguments, and execs.
 *
 * The life of a launch:
 *   1. launch_create starts the thread. The init sets up namespaces.c and landlock.c. The command
 *      installs seccomp_filter.c and blocks on the channel. A prewarmed sandbox waits here.
 *   2. launch_start stores argv and sends stdio over the channel. The command execs (or runs
 *      probe.c), and the init reports the addresses that it tries (supervisor/).
 *   3. When the command exits, or on launch_kill, the init kills what is left and reports the exit.
 *   4. launch_free joins the thread.
 *
 * Python's threads keep running, and may die holding any lock. So the two processes never
 * allocate, and use only async-signal-safe functions. */
#pragma once
#include <pthread.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "launch.h"
#include "linux_compat.h"

/* Descriptors 0 to 3 are reserved for the command's stdio and its script. */
#define COMMAND_FDS 4
#define CHANNEL_FD COMMAND_FDS
/* The command receives its descriptors before the supervisor runs. The filter lets a recvmsg with
 * this unused fourth argument pass, which is harmless: it is intercepted only to imitate UDP. */
#define UNSUPERVISED_RECVMSG 0x5ca1ab1e

#define MAX_THROWAWAY_PATHS 32

struct layers {
    unsigned count;
    /* Of each PATH_THROWAWAY so far. */
    unsigned shown;
    uint64_t mount_ids[MAX_THROWAWAY_PATHS];
    /* Of the latest layer. */
    const char *lower;
    /* Of each layer, which shows at least one PATH_THROWAWAY. */
    int upper_fds[MAX_THROWAWAY_PATHS];
    /* Whether PATH_LAYER_STORE was created, and whether the next layer is to use it. */
    bool has_store, is_on_disk;
};

struct launch {
    struct launch_options options;
    pid_t python_pid;
    uid_t uid;
    gid_t gid;
    pthread_t launcher_thread;
    int python_end, sandbox_end; /* of the channel */
    atomic_int init_pid;
    atomic_bool is_finished;
    bool temp_dir_remains;

    /* A futex, whose FUTEX_TID_MASK bits are cleared when the command execs or dies: see spawn.c.
     */
    atomic_int awaiting_exec;
    /* The command's umask, or -1 until the init has read its own. */
    atomic_int umask;
    int ruleset_fd;
    int notify_fd;
    /* NULL until the command first uses a socket. */
    struct supervisor *supervisor;
    /* If prewarmed: /proc/self/mounts of the host's mount namespace, to poll for changes. */
    int host_mounts_fd;
    struct layers layers;

    /* Set by launch_start. strings[0] is the working directory, and argv follows it. */
    char **strings;
    char **argv, **envp;
    bool is_probe;

    size_t paths_size;
    char paths[];
};

#define FOR_EACH_PATH(entry, launch)                                                               \
    for (const char *entry = (launch)->paths; entry < (launch)->paths + (launch)->paths_size;      \
         entry += strlen(entry) + 1)

#define FOR_EACH_PASSED_FD(fd, launch)                                                             \
    for (const int *fd = (launch)->options.pass_fds; *fd != 0; fd++)

/* launch.c: the temporary directory, which is the last path of a confined launch. */
const char *temp_dir(const struct launch *launch);

/* report.c */
void send_report(int channel, const struct report *report);
/* Returns 0 or an errno. There are at most COMMAND_FDS descriptors. */
int send_with_fds(int channel, const void *data, size_t size, const int *fds, int count);
void report_failure(int channel, const char *step, const char *path);
/* Return a system call's result. If it failed, report the step and exit: none is optional. */
long must(long result, const char *step);
long must_at(long result, const char *step, const char *path);

/* Async-signal-safe substitutes for snprintf, which truncate what does not fit. */
void append(char *text, size_t capacity, const char *suffix);
void append_number(char *text, size_t capacity, unsigned long number);
/* Parse a decimal number, and advance the cursor past it. */
unsigned long parse_number(const char **cursor);

int init_main(void *launch);
pid_t start_command(struct launch *launch, char *stack_top);
int command_main(void *launch);
int run_probe(const struct launch *launch);

/* namespaces.c */
void setup_namespaces(struct launch *launch);
bool mounts_are_intact(const struct launch *launch);

/* layers.c */
void mount_layer(struct launch *launch, const char *lower);
/* A detached mount of this directory as the latest layer shows it. */
int clone_from_layer(struct launch *launch, const char *path);
bool is_on_layer(const struct layers *layers, int fd);
bool layers_are_intact(const struct launch *launch);
/* A timerfd, or -1. Call refresh_layer whenever it is readable. */
int start_layer_timer(const struct launch *launch);
void refresh_layer(const struct launch *launch, int timer_fd);
void report_leftovers(const struct launch *launch);
/* For the launcher thread, once the init has exited. Python removes a store that is not empty. */
void remove_layer_store(const struct launch *launch);

/* landlock.c */
int create_landlock_ruleset(const struct launch *launch);
/* Let the command reopen the files that are now its descriptors 0 to 2. */
void landlock_allow_stdio(const struct launch *launch);
void landlock_restrict(int ruleset_fd);
/* Keep the init's signals, and its connects to abstract sockets, inside the sandbox. */
void landlock_scope_init(const struct launch_options *options);
/* Whether Landlock keeps Unix sockets inside the sandbox. If not, the supervisor does. */
bool landlock_scopes_unix_sockets(const struct launch_options *options);
bool landlock_scopes_signals(const struct launch_options *options);
bool landlock_handles_truncate(const struct launch_options *options);

/* seccomp_filter.c: returns the notification descriptor, or -1 if there is none. */
int install_seccomp_filter(const struct launch_options *options);

/* supervisor/ */
struct supervisor_wait {
    int timeout_ms;
    int query_fd; /* readable when there is a DNS query, or -1 */
    bool takes_calls;
};
void supervisor_handle_call(struct launch *launch);
/* Do what is due, and say what to wait for. */
struct supervisor_wait supervisor_prepare_wait(struct supervisor *supervisor);
void supervisor_handle_query(struct supervisor *supervisor);
void supervisor_handle_answer(struct supervisor *supervisor, const struct answer *answer);
/* Report what the command sent last, once it has ended. */
void supervisor_finish(struct supervisor *supervisor);
void supervisor_free(struct supervisor *supervisor);
