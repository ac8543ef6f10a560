/* Tell whether files are as they were. Python asks twice in every call, about a dozen of them. */
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "launch.h"

enum {
    TMPFS_TYPE = 0x01021994
};

static bool matches(const char *path, const struct stamp *stamp)
{
    struct stat now;
    if (!stamp->exists) {
        return lstat(path, &now) < 0;
    }
    return stat(path, &now) == 0 && now.st_ino == stamp->inode && now.st_size == stamp->size &&
           now.st_ctim.tv_sec == stamp->changed_s && now.st_ctim.tv_nsec == stamp->changed_ns;
}

bool launch_stamps_match(const char *paths, const struct stamp *stamps, size_t count)
{
    for (size_t index = 0; index < count; index++, paths += strlen(paths) + 1) {
        if (!matches(paths, &stamps[index])) {
            return false;
        }
    }
    return true;
}

bool launch_is_in_memory(const char *path)
{
    struct statfs system;
    return statfs(path, &system) == 0 && system.f_type == TMPFS_TYPE;
}
