/* The call's own user, network and view of the files. The init does this as PID 1. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "call.h"
#include "kernel.h"

enum {
    MAX_KEPT_TREES = 256
};

static void write_setting(const char *path, const char *text)
{
    const char *step = "map the user";
    int fd = (int)must_at(open(path, O_WRONLY), step, path);
    must_at(write(fd, text, strlen(text)), step, path);
    close(fd);
}

static void map_to_itself(const char *path, unsigned id)
{
    char line[32] = "";
    append_number(line, sizeof line, id);
    append(line, sizeof line, " ");
    append_number(line, sizeof line, id);
    append(line, sizeof line, " 1");
    write_setting(path, line);
}

static void isolate_network(void)
{
    const char *step = "bring up the loopback";
    must(unshare(CLONE_NEWNET), "create the network namespace");
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
    /* Any socket takes this request, and an outer sandbox may have no IP socket to give. */
    int fd = (int)must(socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTING), step);
    must(ioctl(fd, SIOCSIFFLAGS, &loopback), step);
    close(fd);
}

static long change_mounts(int fd, const char *path, struct mount_change change)
{
    int flags = TREE_RECURSIVE | (*path == '\0' ? AT_EMPTY_PATH : 0);
    return syscall(NR_MOUNT_SETATTR, fd, path, flags, &change, sizeof change);
}

/* A detached copy of the mounts at a path, as they are now. A symlink is copied, not followed. */
static int copy_tree(const char *path)
{
    int flags = TREE_CLONE | TREE_RECURSIVE | AT_SYMLINK_NOFOLLOW | O_CLOEXEC;
    return (int)must_at(syscall(NR_OPEN_TREE, AT_FDCWD, path, flags), "copy a mount", path);
}

static void make_folders(const char *path)
{
    char prefix[PATH_MAX] = "";
    append(prefix, sizeof prefix, path);
    for (char *slash = prefix; (slash = strchr(slash + 1, '/')) != NULL; *slash = '/') {
        *slash = '\0';
        mkdir(prefix, 0700);
    }
    mkdir(prefix, 0700);
}

static void attach_tree(int tree, const char *path)
{
    long result = syscall(NR_MOVE_MOUNT, tree, "", AT_FDCWD, path, MOVE_FROM_FD);
    must_at(result, "attach a mount", path);
    close(tree);
}

static void freeze(const char *path)
{
    int tree = copy_tree(path);
    struct mount_change read_only = {.set = ATTRIBUTE_READ_ONLY};
    must_at(change_mounts(tree, "", read_only), "protect a control file", path);
    attach_tree(tree, path);
}

/* The upper layer is in memory, and needs a path only until the overlay is mounted. Borrowing
 * /proc for it, and naming the lower layer ".", leaves nothing to escape in the options. */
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

/* A bound /dev/ptmx cannot find its /dev/pts, so the call gets terminals of its own. */
static void mount_terminals(void)
{
    const char *step = "mount /dev/pts";
    must(mount("devpts", "/dev/pts", "devpts", MS_NOSUID, "newinstance,ptmxmode=0666"), step);
    must(mount("/dev/pts/ptmx", "/dev/ptmx", NULL, MS_BIND, NULL), step);
}

/* A read-only mount does not stop writes to a device, and root owns the disks. That is left to
 * Landlock where there is one. Elsewhere devices are shut off, and the harmless ones put back. */
static bool shuts_off_devices(const struct call *call)
{
    return call->policy.landlock_abi == 0;
}

static bool is_root(const char *path)
{
    return strcmp(path, "/") == 0;
}

/* Whether a path is copied before everything turns read-only, to be put back as it was. */
static bool is_kept(const struct call *call, const char *entry)
{
    return (*entry == PATH_WRITABLE && !is_root(entry + 1)) ||
           (*entry == PATH_DEVICE && shuts_off_devices(call));
}

static void mount_path(const char *entry)
{
    const char *path = entry + 1;
    switch (*entry) {
    case PATH_OVERLAY:
        mount_overlay(path);
        break;
    case PATH_SCRATCH:
        must_at(mount("tmpfs", path, "tmpfs", MS_NOSUID | MS_NODEV, NULL), "mount a tmpfs", path);
        break;
    case PATH_PINNED:
        attach_tree(copy_tree(path), path);
        break;
    case PATH_FROZEN:
        freeze(path);
        break;
    }
}

static void build_view(const struct call *call)
{
    int kept[MAX_KEPT_TREES];
    size_t count = 0;
    struct mount_change lock = {
        .set = ATTRIBUTE_READ_ONLY | (shuts_off_devices(call) ? ATTRIBUTE_NO_DEVICES : 0),
    };

    must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "make the mounts private");
    FOR_EACH_PATH (entry, call) {
        if (is_kept(call, entry)) {
            errno = E2BIG;
            must(count < MAX_KEPT_TREES ? 0 : -1, "list the writable folders");
            kept[count++] = copy_tree(entry + 1);
        } else if (*entry == PATH_WRITABLE) {
            /* The root itself: a mount on top of it would not be seen. */
            lock.set = 0;
        }
    }
    must(change_mounts(AT_FDCWD, "/", lock), "make the files read-only");

    count = 0;
    FOR_EACH_PATH (entry, call) {
        if (!is_kept(call, entry)) {
            mount_path(entry);
            continue;
        }
        if (access(entry + 1, F_OK) < 0) {
            /* It was under a folder that has just been replaced by an empty one. */
            make_folders(entry + 1);
        }
        attach_tree(kept[count++], entry + 1);
    }
    if (shuts_off_devices(call)) {
        mount_terminals();
    }
    /* Read-only, because much of /proc/sys asks for no capability, only for root's uid. */
    unsigned long flags = MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC;
    must(mount("proc", "/proc", "proc", flags, NULL), "mount /proc");
}

void enter_namespaces(struct call *call)
{
    write_setting("/proc/self/setgroups", "deny");
    map_to_itself("/proc/self/uid_map", call->uid);
    map_to_itself("/proc/self/gid_map", call->gid);
    if (call->policy.deny_network) {
        isolate_network();
    }
    if (call->policy.is_ahead) {
        long fd = open("/proc/self/mounts", O_RDONLY | O_CLOEXEC);
        call->host_mounts = (int)must(fd, "watch the mounts");
    }
    must(unshare(CLONE_NEWNS), "create the mount namespace");
    build_view(call);
}

bool mounts_are_intact(const struct call *call)
{
    /* What has been mounted or unmounted outside since would not show in here. */
    if (poll(&(struct pollfd){.fd = call->host_mounts, .events = POLLPRI}, 1, 0) != 0) {
        return false;
    }
    /* Replacing a file from outside silently takes away the mount that was protecting it. */
    FOR_EACH_PATH (entry, call) {
        struct extended_status status;
        if (*entry != PATH_DEVICE &&
            (syscall(SYS_statx, AT_FDCWD, entry + 1, AT_SYMLINK_NOFOLLOW, 0, &status) < 0 ||
             !(status.attributes & STATUS_MOUNT_ROOT))) {
            return false;
        }
    }
    return true;
}
