/* The Landlock ruleset: what the command may write, read, signal and connect to. */
#include <errno.h>
#include <string.h>

#include "internal.h"

/* The Landlock ABI version that added each feature. */
enum {
    ABI_REFER = 2,
    ABI_TRUNCATE = 3,
    ABI_NET = 4,
    ABI_IOCTL_DEV = 5,
    ABI_SCOPED = 6,
    ABI_RESOLVE_UNIX = 9
};

/* A writable file is granted FILE_ACCESS, and a writable directory both. */
enum {
    FILE_ACCESS = LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_TRUNCATE |
        LANDLOCK_ACCESS_FS_IOCTL_DEV,
    DIR_ACCESS = LANDLOCK_ACCESS_FS_REMOVE_DIR | LANDLOCK_ACCESS_FS_REMOVE_FILE |
        LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_SOCK |
        LANDLOCK_ACCESS_FS_MAKE_FIFO | LANDLOCK_ACCESS_FS_MAKE_SYM,
};

int launch_landlock_abi(void)
{
    long abi = syscall(__NR_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    return abi < 0 ? 0 : (int)abi;
}

bool landlock_scopes_unix_sockets(const struct launch_options *options)
{
    return options->landlock_abi >= ABI_RESOLVE_UNIX;
}

bool landlock_scopes_signals(const struct launch_options *options)
{
    return options->landlock_abi >= ABI_SCOPED;
}

bool landlock_handles_truncate(const struct launch_options *options)
{
    return options->landlock_abi >= ABI_TRUNCATE;
}

static struct landlock_ruleset_attr ruleset_attr(const struct launch_options *options)
{
    struct landlock_ruleset_attr attr = {
        .handled_access_fs = LANDLOCK_ACCESS_FS_WRITE_FILE | DIR_ACCESS |
                             LANDLOCK_ACCESS_FS_MAKE_CHAR | LANDLOCK_ACCESS_FS_MAKE_BLOCK,
    };
    attr.handled_access_fs |= options->landlock_abi >= ABI_REFER ? LANDLOCK_ACCESS_FS_REFER : 0;
    attr.handled_access_fs |= landlock_handles_truncate(options) ? LANDLOCK_ACCESS_FS_TRUNCATE : 0;
    attr.handled_access_fs |=
        options->landlock_abi >= ABI_IOCTL_DEV ? LANDLOCK_ACCESS_FS_IOCTL_DEV : 0;
    attr.handled_access_fs |= options->restricts_reads ? LANDLOCK_ACCESS_FS_READ_FILE : 0;
    attr.scoped |= landlock_scopes_signals(options) ? LANDLOCK_SCOPE_SIGNAL : 0;
    if (options->deny_network && !options->namespaces && options->landlock_abi >= ABI_NET) {
        /* The supervisor makes these calls for the command. */
        attr.handled_access_net = LANDLOCK_ACCESS_NET_BIND_TCP | LANDLOCK_ACCESS_NET_CONNECT_TCP;
    }
    if (options->deny_network && landlock_scopes_unix_sockets(options)) {
        /* This leaves only the sockets created inside the sandbox, and each PATH_SOCKET. */
        attr.handled_access_fs |= LANDLOCK_ACCESS_FS_RESOLVE_UNIX;
        attr.scoped |= LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET;
    }
    return attr;
}

static long add_rule(int ruleset_fd, int fd, uint64_t allowed_access)
{
    struct landlock_path_beneath_attr rule = {.allowed_access = allowed_access, .parent_fd = fd};
    return syscall(__NR_landlock_add_rule, ruleset_fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

static void allow_path(int ruleset_fd, uint64_t handled, const char *entry)
{
    const char *step = "add a Landlock rule", *path = entry + 1;
    struct stat status;
    int fd = (int)must_at(open(path, O_PATH | O_NOFOLLOW), step, path);
    must_at(fstat(fd, &status), step, path);
    uint64_t rights =
        S_ISDIR(status.st_mode) ? FILE_ACCESS | DIR_ACCESS | LANDLOCK_ACCESS_FS_REFER : FILE_ACCESS;
    rights |= LANDLOCK_ACCESS_FS_READ_FILE;
    if (*entry == PATH_SOCKET) {
        /* A rule on a folder would allow every socket below it. */
        errno = ENOTSOCK;
        must_at(S_ISSOCK(status.st_mode) ? 0 : -1, step, path);
        rights = LANDLOCK_ACCESS_FS_RESOLVE_UNIX;
    }
    must_at(add_rule(ruleset_fd, fd, rights & handled), step, path);
    close(fd);
}

/* A failure only leaves the path unreadable. A rule on a symlink grants nothing. */
static void allow_reading(int ruleset_fd, const char *path)
{
    int fd = open(path, O_PATH | O_NOFOLLOW);
    if (fd >= 0) {
        add_rule(ruleset_fd, fd, LANDLOCK_ACCESS_FS_READ_FILE);
        close(fd);
    }
}

/* Opening /dev/stdin checks the underlying file, which may have no rule of its own. */
static void allow_if_input(int ruleset_fd, int fd)
{
    struct stat status;
    int flags = fcntl(fd, F_GETFL);
    if (flags >= 0 && (flags & O_ACCMODE) != O_WRONLY && !(flags & O_PATH) &&
        fstat(fd, &status) == 0 && !S_ISDIR(status.st_mode)) {
        add_rule(ruleset_fd, fd, LANDLOCK_ACCESS_FS_READ_FILE);
    }
}

static bool is_mount_only(const char *entry)
{
    return *entry == PATH_NO_RENAME || *entry == PATH_READ_ONLY || *entry == PATH_PLACEHOLDERS ||
           *entry == PATH_MASK || *entry == PATH_UNMASK || *entry == PATH_LAYER ||
           *entry == PATH_LAYER_STORE || *entry == PATH_HOST;
}

/* `> /dev/stderr` reopens the underlying file, which may be outside the writable paths. */
static void allow_if_output(int ruleset_fd, uint64_t handled, int fd)
{
    int flags = fcntl(fd, F_GETFL);
    if (flags >= 0 && (flags & O_ACCMODE) != O_RDONLY) {
        /* Landlock takes no rule for a pipe or a socket, and needs none. */
        add_rule(ruleset_fd, fd, FILE_ACCESS & handled);
    }
}

int create_landlock_ruleset(const struct launch *launch)
{
    struct landlock_ruleset_attr attr = ruleset_attr(&launch->options);
    long created = syscall(__NR_landlock_create_ruleset, &attr, sizeof attr, 0);
    int ruleset_fd = (int)must(created, "create the Landlock ruleset");
    FOR_EACH_PATH (entry, launch) {
        if (*entry == PATH_READABLE) {
            allow_reading(ruleset_fd, entry + 1);
        } else if (!is_mount_only(entry)) {
            allow_path(ruleset_fd, attr.handled_access_fs, entry);
        }
    }
    FOR_EACH_PASSED_FD (fd, launch) {
        if (launch->options.restricts_reads) {
            allow_if_input(ruleset_fd, *fd);
        }
        allow_if_output(ruleset_fd, attr.handled_access_fs, *fd);
    }
    return ruleset_fd;
}

void landlock_allow_stdio(const struct launch *launch)
{
    uint64_t handled = ruleset_attr(&launch->options).handled_access_fs;
    if (launch->options.restricts_reads) {
        allow_if_input(launch->ruleset_fd, STDIN_FILENO);
    }
    allow_if_output(launch->ruleset_fd, handled, STDOUT_FILENO);
    allow_if_output(launch->ruleset_fd, handled, STDERR_FILENO);
}

void landlock_restrict(int ruleset_fd)
{
    must(syscall(__NR_landlock_restrict_self, ruleset_fd, 0), "enforce the Landlock ruleset");
}

void landlock_scope_init(const struct launch_options *options)
{
    const char *step = "create the Landlock ruleset";
    /* The command inherits this layer, and a layer that does not grant REFER may deny it. */
    struct landlock_ruleset_attr attr = {
        .handled_access_fs = LANDLOCK_ACCESS_FS_REFER,
        .scoped = LANDLOCK_SCOPE_SIGNAL |
                  (options->deny_network ? LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET : 0),
    };
    int ruleset_fd = (int)must(syscall(__NR_landlock_create_ruleset, &attr, sizeof attr, 0), step);
    int root_fd = (int)must(open("/", O_PATH), step);
    must(add_rule(ruleset_fd, root_fd, LANDLOCK_ACCESS_FS_REFER), "add a Landlock rule");
    landlock_restrict(ruleset_fd);
    close(root_fd);
    close(ruleset_fd);
}
