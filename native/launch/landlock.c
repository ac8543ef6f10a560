/* Landlock: where the command may write, and whom it may signal and connect to. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "call.h"
#include "kernel.h"

/* The version that brought each feature. */
enum {
    ABI_REFER = 2,
    ABI_TRUNCATE = 3,
    ABI_IOCTL = 5,
    ABI_SCOPES = 6,
    ABI_UNIX_PATHS = 9
};

enum {
    ON_FILES = ACCESS_WRITE_FILE | ACCESS_TRUNCATE | ACCESS_IOCTL_DEVICE,
    ON_NAMES = ACCESS_REMOVE_DIR | ACCESS_REMOVE_FILE | ACCESS_MAKE_DIR | ACCESS_MAKE_FILE |
        ACCESS_MAKE_SOCKET | ACCESS_MAKE_FIFO | ACCESS_MAKE_SYMLINK,
};

int launch_landlock_abi(void)
{
    long abi = syscall(NR_LANDLOCK_CREATE_RULESET, NULL, 0, RULESET_VERSION);
    return abi < 0 ? 0 : (int)abi;
}

bool confines_unix_sockets(const struct policy *policy)
{
    return policy->landlock_abi >= ABI_UNIX_PATHS;
}

bool confines_signals(const struct policy *policy)
{
    return policy->landlock_abi >= ABI_SCOPES;
}

bool confines_truncation(const struct policy *policy)
{
    return policy->landlock_abi >= ABI_TRUNCATE;
}

static struct ruleset restrictions(const struct policy *policy)
{
    struct ruleset set = {
        .handled_files = ACCESS_WRITE_FILE | ON_NAMES | ACCESS_MAKE_CHAR | ACCESS_MAKE_BLOCK,
    };
    set.handled_files |= policy->landlock_abi >= ABI_REFER ? ACCESS_REFER : 0;
    set.handled_files |= confines_truncation(policy) ? ACCESS_TRUNCATE : 0;
    set.handled_files |= policy->landlock_abi >= ABI_IOCTL ? ACCESS_IOCTL_DEVICE : 0;
    set.scoped |= confines_signals(policy) ? SCOPE_SIGNAL : 0;
    if (policy->deny_network && confines_unix_sockets(policy)) {
        /* No rule grants these, which leaves only the sockets that the call itself made. */
        set.handled_files |= ACCESS_RESOLVE_UNIX;
        set.scoped |= SCOPE_ABSTRACT_SOCKET;
    }
    return set;
}

static long add_rule(int ruleset, int fd, uint64_t allowed)
{
    struct path_rule rule = {.allowed = allowed, .fd = fd};
    return syscall(NR_LANDLOCK_ADD_RULE, ruleset, RULE_PATH_BENEATH, &rule, 0);
}

static void allow_path(int ruleset, uint64_t handled, const char *path)
{
    const char *step = "add a Landlock rule";
    struct stat status;
    int fd = (int)must_at(open(path, O_PATH | O_NOFOLLOW), step, path);
    must_at(fstat(fd, &status), step, path);
    uint64_t wanted = S_ISDIR(status.st_mode) ? ON_FILES | ON_NAMES | ACCESS_REFER : ON_FILES;
    must_at(add_rule(ruleset, fd, wanted & handled), step, path);
    close(fd);
}

/* `> /dev/stderr` opens the file anew, wherever it is. */
static void allow_if_output(int ruleset, uint64_t handled, int fd)
{
    int flags = fcntl(fd, F_GETFL);
    if (flags >= 0 && (flags & O_ACCMODE) != O_RDONLY) {
        /* Landlock takes no rule for a pipe or a socket, and needs none. */
        add_rule(ruleset, fd, ON_FILES & handled);
    }
}

int build_ruleset(const struct call *call)
{
    struct ruleset set = restrictions(&call->policy);
    long created = syscall(NR_LANDLOCK_CREATE_RULESET, &set, sizeof set, 0);
    int ruleset = (int)must(created, "create the Landlock ruleset");
    FOR_EACH_PATH (entry, call) {
        if (*entry != PATH_PINNED && *entry != PATH_FROZEN) {
            allow_path(ruleset, set.handled_files, entry + 1);
        }
    }
    if (call->policy.shares_stdio) {
        allow_if_output(ruleset, set.handled_files, STDOUT_FILENO);
        allow_if_output(ruleset, set.handled_files, STDERR_FILENO);
    }
    FOR_EACH_INHERITED (fd, call) {
        allow_if_output(ruleset, set.handled_files, *fd);
    }
    return ruleset;
}

void enforce_ruleset(int ruleset)
{
    must(syscall(NR_LANDLOCK_RESTRICT_SELF, ruleset, 0), "enforce the Landlock ruleset");
}
