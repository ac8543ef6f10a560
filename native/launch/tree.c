/* Reap and end the processes under the init. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "call.h"

static pid_t collect(struct tree *tree, int options)
{
    int status;
    pid_t pid = waitpid(-1, &status, options | __WALL);
    if (pid == tree->command && !tree->has_exited) {
        tree->status = status;
        tree->has_exited = true;
    }
    return pid;
}

bool reap(struct tree *tree)
{
    pid_t pid;
    while ((pid = collect(tree, WNOHANG)) > 0) {
    }
    return pid == 0;
}

/* Only the init reaps its children, so none of these pids can have been used again. */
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
    /* A pid with no space after it was cut short. It comes again in the next round. */
    for (pid_t pid; (pid = (pid_t)take_number(&cursor)) > 0 && *cursor++ == ' ';) {
        killed |= kill(pid, SIGKILL) == 0;
    }
    return killed;
}

static bool kill_round(const struct tree *tree)
{
    if (tree->is_fenced) {
        /* One atomic sweep, which no fork can outrun. */
        return kill(-1, SIGKILL) == 0;
    }
    bool killed = false;
    if (!tree->has_exited) {
        kill(-tree->command, SIGKILL);
        killed = kill(tree->command, SIGKILL) == 0;
    }
    return kill_children() || killed;
}

/* A generation at a time: the children of those killed become the init's own. It gives up only on
 * what it may not signal, such as what an unconfined command started with sudo. */
void end_tree(struct tree *tree)
{
    while (reap(tree) && kill_round(tree)) {
        collect(tree, 0);
    }
}
