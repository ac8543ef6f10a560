/* How the init starts the command's process, and learns that it has called exec.
 *
 * This is vfork, but waiting on a futex: vfork's wait is uninterruptible, so a prewarmed sandbox
 * would add to the load average. The child holds `awaiting_exec` as a robust futex, which the
 * kernel releases when its owner execs or dies. CLONE_CHILD_CLEARTID alone would not do:
 * musl 1.2.5's clone() rejects it, and gVisor honours it at exit but not at exec. */
#include <errno.h>
#include <sched.h>
#include <signal.h>

#include "internal.h"

static int hold_futex_and_run(void *arg)
{
    struct launch *launch = arg;
    struct robust_list_head head;
    struct robust_list entry = {.next = &head.list};
    head = (struct robust_list_head){
        .list.next = &entry,
        .futex_offset = (long)((uintptr_t)&launch->awaiting_exec - (uintptr_t)&entry),
    };
    launch->awaiting_exec = (int)((unsigned)syscall(__NR_gettid) | FUTEX_WAITERS);
    if (syscall(__NR_set_robust_list, &head, sizeof head) < 0) {
        /* A container's filter may refuse it. This does what CLONE_CHILD_CLEARTID does. */
        syscall(__NR_set_tid_address, &launch->awaiting_exec);
    }
    /* Not `return`: the kernel reads the list, in this frame, at the exit. */
    _exit(command_main(launch));
}

pid_t start_command(struct launch *launch, char *stack_top)
{
    /* CLONE_FILES gives the init the command's seccomp notify_fd. CLONE_CHILD_CLEARTID covers a
     * child that is killed before it holds the futex. */
    int flags = CLONE_VM | CLONE_FILES | SIGCHLD;
    pid_t command = clone(hold_futex_and_run, stack_top, flags | CLONE_CHILD_CLEARTID, launch, NULL,
                          NULL, &launch->awaiting_exec);
    if (command < 0 && errno == EINVAL) {
        command = clone(hold_futex_and_run, stack_top, flags, launch);
    }
    must(command, "start the command");
    if (launch->options.shares_terminal) {
        /* The command stays in Stella's process group. The init must survive a killpg of it. */
        setpgid(0, 0);
    }
    for (int word; (word = launch->awaiting_exec) & FUTEX_TID_MASK;) {
        syscall(__NR_futex, &launch->awaiting_exec, FUTEX_WAIT, word, NULL);
    }
    return command;
}
