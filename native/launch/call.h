/* What the launcher's files share.
 *
 * A call is a thread and two processes, all in Python's address space, since copying that would
 * cost more than the whole launch:
 *
 *   the keeper (call.c)       a thread that mostly waits. It lends the others its stack and its
 *                             errno, so the thread that asked for the launch is free to exit.
 *   the init (init.c)         builds the sandbox, then reaps, records denials and ends the tree.
 *   the command (command.c)   gives up its rights, waits for its arguments, and execs.
 *
 * Python's threads run on meanwhile, and may die holding any lock. So the two processes never
 * allocate, and call only what is safe in a signal handler.
 */
#pragma once
#include <pthread.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "launch.h"

/* Descriptors 0 to 3 are kept for the command: its stdio and its script. */
enum {
    COMMAND_FDS = 4,
    CHANNEL_FD = COMMAND_FDS
};

struct call {
    struct policy policy;
    pid_t owner;
    uid_t uid;
    gid_t gid;
    pthread_t keeper;
    int near_end, far_end;
    atomic_int init_pid;
    atomic_bool is_cleared;
    bool has_left_temp;

    /* Nonzero until the command execs or dies, when the kernel clears it. */
    atomic_int is_starting;
    /* The command's, or -1 until the init has read its own. */
    atomic_int umask;
    int ruleset;
    int listener;
    /* For a call prepared ahead: the list of the mounts that its own were copied from. */
    int host_mounts;

    /* Set by launch_start. The folder comes just before argv[0]. */
    char **words;
    char **argv, **envp;
    bool is_probe;

    size_t paths_size;
    char paths[];
};

#define FOR_EACH_PATH(entry, call)                                                                 \
    for (const char *entry = (call)->paths; entry < (call)->paths + (call)->paths_size;            \
         entry += strlen(entry) + 1)

#define FOR_EACH_INHERITED(fd, call) for (const int *fd = (call)->policy.inherited; *fd != 0; fd++)

/* call.c: a confined call's last path. */
const char *temp_folder(const struct call *call);

/* report.c */
void send_report(int channel, const struct report *report);
void report_failure(int channel, const char *step, const char *path);
/* Return a system call's result, or else report the step and exit. Nothing is ever skipped. */
long must(long result, const char *step);
long must_at(long result, const char *step, const char *path);

/* text.c: snprintf is not safe here. Each cuts short what does not fit. */
void append(char *text, size_t capacity, const char *more);
void append_number(char *text, size_t capacity, unsigned long number);
/* Read digits, and move the cursor past them. */
unsigned long take_number(const char **cursor);

int init_main(void *call);
int command_main(void *call);
int run_probe(const struct call *call);

/* namespaces.c */
void enter_namespaces(struct call *call);
bool mounts_are_intact(const struct call *call);

/* landlock.c */
int build_ruleset(const struct call *call);
void enforce_ruleset(int ruleset);
/* Whether Landlock keeps Unix sockets within the call. If not, there can be none but pairs. */
bool confines_unix_sockets(const struct policy *policy);
bool confines_signals(const struct policy *policy);
bool confines_truncation(const struct policy *policy);

/* filter.c: returns the listener, or -1 if there is none. */
int install_filter(const struct policy *policy);

/* denials.c */
void answer_notification(const struct call *call);

/* tree.c */
struct tree {
    pid_t command;
    int status;
    bool has_exited;
    /* kill(-1) reaches this call's processes and no others. */
    bool is_fenced;
};
/* Collect the dead. Returns whether any process is left. */
bool reap(struct tree *tree);
void end_tree(struct tree *tree);
