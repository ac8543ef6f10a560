/* Throwaway layers: an overlayfs over /tmp or a cache, whose changes go with the sandbox.
 *
 * An overlay costs a fifth of a bare spawn, and a bind mount a tenth of that. So one overlay of the
 * home folder serves all its caches: it is mounted out of sight, and only they are bound from it.
 * "Out of sight" is below the host's /proc, which the sandbox's own then covers for good. */
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/timerfd.h>

#include "internal.h"

#define STAGE "/proc/fs"
#define NAME_BYTES 64
#define REFRESH_NS 100000000
#define STATX_BYTES 0x100
#define STX_MNT_ID_OFFSET 0x90

static const char STEP[] = "mount a throwaway layer";

/* The directories of one layer are named by its number, in the working directory. */
static const char *layer_name(char name[NAME_BYTES], const char *prefix, unsigned number,
                              const char *suffix)
{
    strcpy(name, prefix);
    append_number(name, NAME_BYTES, number);
    append(name, NAME_BYTES, suffix);
    return name;
}

static const char *store_path(const struct launch *launch)
{
    FOR_EACH_PATH (entry, launch) {
        if (*entry == PATH_LAYER_STORE) {
            return entry + 1;
        }
    }
    return NULL;
}

static void enter_memory(struct launch *launch, const char *lower)
{
    must_at(mount("tmpfs", STAGE, "tmpfs", MS_NOSUID | MS_NODEV, "mode=0700"), STEP, lower);
    must_at(chdir(STAGE), STEP, lower);
    launch->layers.is_on_disk = false;
}

static void enter_store(struct launch *launch, const char *lower)
{
    const char *store = store_path(launch);
    launch->layers.has_store = store != NULL && mkdir(store, 0700) == 0;
    launch->layers.is_on_disk = launch->layers.has_store && chdir(store) == 0;
    if (!launch->layers.is_on_disk) {
        enter_memory(launch, lower);
    }
}

/* Without "volatile", unmounting would sync the whole file system of the upper directory. */
static long try_overlay(unsigned number, int lower_fd, const struct stat *lower)
{
    char upper[NAME_BYTES], work[NAME_BYTES];
    char options[256] = "userxattr,volatile,lowerdir=/proc/self/fd/";
    append_number(options, sizeof options, (unsigned)lower_fd);
    append(options, sizeof options, layer_name(upper, ",upperdir=upper", number, ""));
    append(options, sizeof options, layer_name(work, ",workdir=work", number, ""));
    if (mkdir(layer_name(upper, "upper", number, ""), (lower->st_mode & 07777) | S_IRWXU) < 0 ||
        mkdir(layer_name(work, "work", number, ""), 0700) < 0) {
        return -1;
    }
    return mount("overlay", STAGE, "overlay", MS_NOSUID | MS_NODEV, options);
}

void mount_layer(struct launch *launch, const char *lower)
{
    struct layers *layers = &launch->layers;
    struct stat status;
    char upper[NAME_BYTES];
    errno = E2BIG;
    must_at(layers->count < MAX_THROWAWAY_PATHS ? 0 : -1, STEP, lower);
    unsigned number = layers->count++;
    int lower_fd = (int)must_at(open(lower, O_PATH | O_DIRECTORY | O_NOFOLLOW), STEP, lower);
    must_at(fstat(lower_fd, &status), STEP, lower);
    if (number == 0) {
        enter_store(launch, lower);
    }
    long result = try_overlay(number, lower_fd, &status);
    if (result < 0 && layers->is_on_disk) {
        /* The disk may be full, or be one that cannot hold an upper directory, as a container's. */
        enter_memory(launch, lower);
        result = try_overlay(number, lower_fd, &status);
    }
    must_at(result, STEP, lower);
    close(lower_fd);
    layers->lower = lower;
    layer_name(upper, "upper", number, "");
    layers->upper_fds[number] = (int)must_at(open(upper, O_RDONLY | O_CLOEXEC), STEP, lower);
}

/* Returns 0 on failure. Older headers have no name for stx_mnt_id. */
static uint64_t mount_id(int fd)
{
    uint64_t status[STATX_BYTES / sizeof(uint64_t)] = {0};
    syscall(__NR_statx, fd, "", AT_EMPTY_PATH, STATX_MNT_ID, status);
    return status[STX_MNT_ID_OFFSET / sizeof *status];
}

bool is_on_layer(const struct layers *layers, int fd)
{
    uint64_t id = layers->shown > 0 ? mount_id(fd) : 0;
    for (unsigned index = 0; id != 0 && index < layers->shown; index++) {
        if (layers->mount_ids[index] == id) {
            return true;
        }
    }
    return false;
}

int clone_from_layer(struct launch *launch, const char *path)
{
    char staged[PATH_MAX] = STAGE;
    append(staged, sizeof staged, path + strlen(launch->layers.lower));
    /* A symlink on the way would lead out of the layer, to the real directory. */
    struct open_how how = {.flags = O_PATH | O_DIRECTORY, .resolve = RESOLVE_NO_SYMLINKS};
    long fd = must_at(syscall(__NR_openat2, AT_FDCWD, staged, &how, sizeof how), STEP, path);
    int flags = OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH;
    int mount_fd = (int)must_at(syscall(__NR_open_tree, fd, "", flags), STEP, path);
    close((int)fd);
    errno = E2BIG;
    must_at(launch->layers.shown < MAX_THROWAWAY_PATHS ? 0 : -1, STEP, path);
    launch->layers.mount_ids[launch->layers.shown++] = mount_id(mount_fd);
    return mount_fd;
}

bool layers_are_intact(const struct launch *launch)
{
    /* A cleaner removes empty directories. That detaches no mount which is on top of a layer. */
    struct stat upper, temp;
    return launch->layers.count == 0 ||
           (fstat(launch->layers.upper_fds[0], &upper) == 0 && upper.st_nlink > 0 &&
            stat(temp_dir(launch), &temp) == 0 && temp.st_nlink > 0);
}

int start_layer_timer(const struct launch *launch)
{
    struct itimerspec every = {.it_interval.tv_nsec = REFRESH_NS, .it_value.tv_nsec = REFRESH_NS};
    int fd = launch->layers.shown > 0 ? timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC) : -1;
    if (fd >= 0) {
        timerfd_settime(fd, 0, &every, NULL);
    }
    return fd;
}

/* overlayfs caches its lookups, failed ones too, so a command that waits for another process's file
 * in /tmp would wait for ever. Reconfiguring a file system drops its unused dentries. /tmp's layer
 * is the first, and no command waits for a file in a cache. */
void refresh_layer(const struct launch *launch, int timer_fd)
{
    uint64_t expirations;
    if (read(timer_fd, &expirations, sizeof expirations) < 0) {
        return;
    }
    FOR_EACH_PATH (entry, launch) {
        if (*entry == PATH_THROWAWAY) {
            int fd = (int)syscall(__NR_fspick, AT_FDCWD, entry + 1, FSPICK_CLOEXEC);
            syscall(__NR_fsconfig, fd, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0);
            close(fd);
            return;
        }
    }
}

static bool is_empty(int directory_fd)
{
    _Alignas(struct linux_dirent64) char entries[512];
    int count = 0;
    long size = syscall(__NR_getdents64, directory_fd, entries, sizeof entries);
    for (long at = 0; at < size; count++) {
        at += ((const struct linux_dirent64 *)(entries + at))->d_reclen;
    }
    /* It has "." and "..". */
    return count <= 2;
}

void report_leftovers(const struct launch *launch)
{
    for (unsigned number = 0; number < launch->layers.count; number++) {
        const int *fd = &launch->layers.upper_fds[number];
        if (!is_empty(*fd)) {
            struct report report = {.kind = REPORT_LEFTOVERS, .number = (int)number};
            send_with_fds(CHANNEL_FD, &report, sizeof report, fd, 1);
        }
    }
}

void remove_layer_store(const struct launch *launch)
{
    /* What overlayfs makes in a work directory, innermost first. */
    static const char *const made[] = {"/work/incompat/volatile", "/work/incompat", "/work", ""};
    char name[NAME_BYTES];
    int fd = launch->layers.has_store ? open(store_path(launch), O_PATH | O_CLOEXEC) : -1;
    if (fd < 0) {
        return;
    }
    for (unsigned number = 0; number < launch->layers.count; number++) {
        fchmodat(fd, layer_name(name, "work", number, "/work"), 0700, 0);
        fchmodat(fd, layer_name(name, "work", number, made[1]), 0700, 0);
        fchmodat(fd, layer_name(name, "work", number, made[0]), 0700, 0);
        unlinkat(fd, layer_name(name, "work", number, "/work/incompat/volatile/dirty"), 0);
        for (size_t index = 0; index < sizeof made / sizeof *made; index++) {
            unlinkat(fd, layer_name(name, "work", number, made[index]), AT_REMOVEDIR);
        }
        unlinkat(fd, layer_name(name, "upper", number, ""), AT_REMOVEDIR);
    }
    close(fd);
    rmdir(store_path(launch));
}
