/* Set-up of the user, network and mount namespaces. The init runs this as PID 1. */
#include <errno.h>
#include <limits.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <string.h>

#include "internal.h"

#define MAX_BIND_MOUNTS 256

static void write_proc_file(const char *path, const char *text)
{
    const char *step = "map the user";
    int fd = (int)must_at(open(path, O_WRONLY), step, path);
    must_at(write(fd, text, strlen(text)), step, path);
    close(fd);
}

static void write_identity_map(const char *path, unsigned id)
{
    char line[32] = "";
    append_number(line, sizeof line, id);
    append(line, sizeof line, " ");
    append_number(line, sizeof line, id);
    append(line, sizeof line, " 1");
    write_proc_file(path, line);
}

static void setup_network(void)
{
    const char *step = "bring up the loopback";
    must(unshare(CLONE_NEWNET), "create the network namespace");
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
    /* Any socket accepts this ioctl, and an outer sandbox may deny IP sockets. */
    int fd = (int)must(socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE), step);
    must(ioctl(fd, SIOCSIFFLAGS, &loopback), step);
    close(fd);
}

static long set_mount_attr(int fd, const char *path, struct mount_attr attr)
{
    int flags = AT_RECURSIVE | (*path == '\0' ? AT_EMPTY_PATH : 0);
    return syscall(__NR_mount_setattr, fd, path, flags, &attr, sizeof attr);
}

/* A detached, recursive bind mount of a path, with its current flags. Symlinks are not followed. */
static int clone_mount(const char *path)
{
    int flags = OPEN_TREE_CLONE | AT_RECURSIVE | AT_SYMLINK_NOFOLLOW | OPEN_TREE_CLOEXEC;
    return (int)must_at(syscall(__NR_open_tree, AT_FDCWD, path, flags), "copy a mount", path);
}

static void mkdir_with_parents(const char *path)
{
    char prefix[PATH_MAX] = "";
    append(prefix, sizeof prefix, path);
    for (char *slash = prefix; (slash = strchr(slash + 1, '/')) != NULL; *slash = '/') {
        *slash = '\0';
        mkdir(prefix, 0700);
    }
    mkdir(prefix, 0700);
}

static void attach_mount(int mount_fd, const char *path)
{
    long result = syscall(__NR_move_mount, mount_fd, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH);
    must_at(result, "attach a mount", path);
    close(mount_fd);
}

static void bind_read_only(const char *path)
{
    int mount_fd = clone_mount(path);
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};
    must_at(set_mount_attr(mount_fd, "", read_only), "protect a control file", path);
    attach_mount(mount_fd, path);
}

/* The upper layer is a tmpfs, and needs a path only until the overlay is mounted. Mounting it over
 * /proc, and naming the lower layer ".", leaves no path to escape in the options. */
static void mount_overlay(const char *path)
{
    const char *step = "mount the overlay";
    const char *options = "lowerdir=.,upperdir=/proc/upper,workdir=/proc/work,userxattr";
    must_at(chdir(path), step, path);
    must_at(mount("tmpfs", "/proc", "tmpfs", 0, NULL), step, path);
    must_at(mkdir("/proc/upper", 0700), step, path);
    must_at(mkdir("/proc/work", 0700), step, path);
    must_at(mount("overlay", path, "overlay", MS_NOSUID | MS_NODEV, options), step, path);
    must_at(umount2("/proc", MNT_DETACH), step, path);
}

/* A bind-mounted /dev/ptmx cannot find its /dev/pts, so the sandbox gets its own devpts. */
static void mount_devpts(void)
{
    const char *step = "mount /dev/pts";
    must(mount("devpts", "/dev/pts", "devpts", MS_NOSUID, "newinstance,ptmxmode=0666"), step);
    must(mount("/dev/pts/ptmx", "/dev/ptmx", NULL, MS_BIND, NULL), step);
}

/* Root owns the disks, and a read-only mount does not stop writes to a device. Landlock does.
 * Without it, everything is mounted nodev, and the harmless devices are bind-mounted back. */
static bool needs_nodev(const struct launch *launch)
{
    return launch->options.landlock_abi == 0;
}

/* Whether a path is cloned before the root turns read-only, and before any mount covers it. */
static bool is_cloned_early(const struct launch *launch, const char *entry)
{
    return (*entry == PATH_WRITABLE && strcmp(entry + 1, "/") != 0) ||
           (*entry == PATH_DEVICE && needs_nodev(launch)) || *entry == PATH_THROWAWAY ||
           *entry == PATH_HOST;
}

/* Returns -1 for a PATH_HOST that has gone, as a socket does with its server. */
static int clone_early(struct launch *launch, const char *entry)
{
    const char *path = entry + 1;
    if (*entry == PATH_THROWAWAY) {
        return clone_from_layer(launch, path);
    }
    if (*entry != PATH_HOST) {
        return clone_mount(path);
    }
    if (access(path, F_OK) < 0) {
        return -1;
    }
    /* The Landlock rule of the layer around it would allow a write to a device. */
    struct mount_attr attr = {.attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV};
    int mount_fd = clone_mount(path);
    must_at(set_mount_attr(mount_fd, "", attr), "make the files read-only", path);
    return mount_fd;
}

static void mount_path(const char *entry)
{
    const char *path = entry + 1;
    switch (*entry) {
    case PATH_OVERLAY:
        mount_overlay(path);
        break;
    case PATH_TMPFS:
        must_at(mount("tmpfs", path, "tmpfs", MS_NOSUID | MS_NODEV, NULL), "mount a tmpfs", path);
        break;
    case PATH_NO_RENAME:
        /* A mount point cannot be renamed or removed. */
        attach_mount(clone_mount(path), path);
        break;
    case PATH_READ_ONLY:
        bind_read_only(path);
        break;
    }
}

/* Through a symlink, a placeholder could be the very file that it is to hide. */
static int open_placeholder(int dir_fd, const char *path)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS};
    long fd = syscall(__NR_openat2, dir_fd, path, &how, sizeof how);
    return (int)must_at(fd, "open a placeholder", path);
}

/* Before any mount can cover it. Returns -1 if there are no masks. */
static int open_placeholders(const struct launch *launch)
{
    FOR_EACH_PATH (entry, launch) {
        if (*entry == PATH_PLACEHOLDERS) {
            return open_placeholder(AT_FDCWD, entry + 1);
        }
    }
    return -1;
}

/* A path that another mount has hidden, as the tmpfs on /dev/shm does, needs no mask. */
static bool is_absent(const char *path)
{
    struct stat status;
    return lstat(path, &status) < 0 && errno == ENOENT;
}

static void mount_mask(int placeholders_fd, const char *path)
{
    const char *step = "mask a denied path";
    int flags = OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH;
    int fd = open_placeholder(placeholders_fd, path + 1);
    int mount_fd = (int)must_at(syscall(__NR_open_tree, fd, "", flags), step, path);
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};
    must_at(set_mount_attr(mount_fd, "", read_only), step, path);
    attach_mount(mount_fd, path);
    close(fd);
}

static void mount_masks(const struct launch *launch, int placeholders_fd)
{
    int clones[MAX_BIND_MOUNTS];
    size_t count = 0;
    FOR_EACH_PATH (entry, launch) {
        if (*entry == PATH_UNMASK) {
            errno = E2BIG;
            must(count < MAX_BIND_MOUNTS ? 0 : -1, "list the paths that may be read");
            clones[count++] = clone_mount(entry + 1);
        }
    }
    count = 0;
    FOR_EACH_PATH (entry, launch) {
        if (*entry == PATH_UNMASK) {
            attach_mount(clones[count++], entry + 1);
        } else if (*entry == PATH_MASK && !is_absent(entry + 1)) {
            mount_mask(placeholders_fd, entry + 1);
        }
    }
    close(placeholders_fd);
}

static void setup_mounts(struct launch *launch)
{
    int clones[MAX_BIND_MOUNTS];
    size_t count = 0;
    struct mount_attr root_attr = {
        .attr_set = MOUNT_ATTR_RDONLY | (needs_nodev(launch) ? MOUNT_ATTR_NODEV : 0),
    };

    must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "make the mounts private");
    FOR_EACH_PATH (entry, launch) {
        if (*entry == PATH_LAYER) {
            mount_layer(launch, entry + 1);
        } else if (is_cloned_early(launch, entry)) {
            errno = E2BIG;
            must(count < MAX_BIND_MOUNTS ? 0 : -1, "list the writable folders");
            clones[count++] = clone_early(launch, entry);
        } else if (*entry == PATH_WRITABLE) {
            /* The root itself is writable. A mount on top of it would not be visible. */
            root_attr.attr_set = 0;
        }
    }
    must(set_mount_attr(AT_FDCWD, "/", root_attr), "make the files read-only");

    count = 0;
    FOR_EACH_PATH (entry, launch) {
        if (!is_cloned_early(launch, entry)) {
            mount_path(entry);
            continue;
        }
        int mount_fd = clones[count++];
        if (mount_fd < 0) {
            continue;
        }
        if (access(entry + 1, F_OK) < 0) {
            /* It was under a directory that a tmpfs has just covered. */
            mkdir_with_parents(entry + 1);
        }
        attach_mount(mount_fd, entry + 1);
    }
    if (needs_nodev(launch)) {
        mount_devpts();
    }
    /* Read-only, because much of /proc/sys checks only for uid 0, not for a capability. */
    unsigned long flags = MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC;
    must(mount("proc", "/proc", "proc", flags, NULL), "mount /proc");
}

void setup_namespaces(struct launch *launch)
{
    write_proc_file("/proc/self/setgroups", "deny");
    write_identity_map("/proc/self/uid_map", launch->uid);
    write_identity_map("/proc/self/gid_map", launch->gid);
    if (launch->options.deny_network) {
        setup_network();
    }
    if (launch->options.prewarm) {
        long fd = open("/proc/self/mounts", O_RDONLY | O_CLOEXEC);
        launch->host_mounts_fd = (int)must(fd, "watch the mounts");
    }
    must(unshare(CLONE_NEWNS), "create the mount namespace");
    int placeholders_fd = open_placeholders(launch);
    setup_mounts(launch);
    if (placeholders_fd >= 0) {
        mount_masks(launch, placeholders_fd);
    }
}

bool mounts_are_intact(const struct launch *launch)
{
    /* Mounts and unmounts on the host since set-up do not propagate into this namespace. */
    if (poll(&(struct pollfd){.fd = launch->host_mounts_fd, .events = POLLPRI}, 1, 0) != 0) {
        return false;
    }
    /* Replacing a file from outside silently detaches the mount that protected it. */
    FOR_EACH_PATH (entry, launch) {
        struct statx status;
        if (*entry != PATH_DEVICE && *entry != PATH_SOCKET && *entry != PATH_PLACEHOLDERS &&
            *entry != PATH_LAYER && *entry != PATH_LAYER_STORE && *entry != PATH_HOST &&
            (syscall(__NR_statx, AT_FDCWD, entry + 1, AT_SYMLINK_NOFOLLOW, 0, &status) < 0 ||
             !(status.stx_attributes & STATX_ATTR_MOUNT_ROOT)) &&
            !(*entry == PATH_MASK && is_absent(entry + 1))) {
            return false;
        }
    }
    return layers_are_intact(launch);
}
