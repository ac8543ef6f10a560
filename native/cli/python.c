/*
 * Finds and executes the Python command line. That is the console script `stella-python`, which an
 * installer puts in the same folder as this executable. Only the installer knows which interpreter
 * has the package, and it writes that into the script's first line. Python puts a script's folder
 * on `sys.path`, and never the working folder, as `-m` and `-c` would.
 */
#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#ifdef __APPLE__
#include <mach-o/dyld.h>
#else
#include <sys/auxv.h>
#endif

#include "cli.h"

#define SCRIPT "stella-python"

/* As many as Linux follows. */
#define MAX_SYMLINKS 40

/* As a shell's, for a command that is not there and for one that cannot be executed. */
#define EXIT_NOT_FOUND 127
#define EXIT_NOT_EXECUTABLE 126

/* Put `name` in place of the last component of `path`, or of all of it if `name` is absolute. */
static bool replace_name(char path[PATH_MAX], const char *name)
{
    const char *slash = strrchr(path, '/');
    size_t kept = slash && *name != '/' ? (size_t)(slash + 1 - path) : 0, size = strlen(name) + 1;

    if (kept + size > PATH_MAX) {
        return false;
    }
    memcpy(path + kept, name, size);
    return true;
}

/* The path that was given to `execve`. Unlike argv[0] it is true, and it needs no /proc. */
static bool executed_path(char path[PATH_MAX])
{
#ifdef __APPLE__
    return _NSGetExecutablePath(path, &(uint32_t){PATH_MAX}) == 0;
#else
    const char *given = (const char *)getauxval(AT_EXECFN);

    *path = '\0';
    return given && replace_name(path, given);
#endif
}

static bool follow_symlink(char path[PATH_MAX])
{
    char target[PATH_MAX];
    ssize_t size = readlink(path, target, sizeof target - 1);

    if (size < 0) {
        return false;
    }
    target[size] = '\0';
    return replace_name(path, target);
}

/* Of the folders that the symlinks lead through, the last that has the script. That need not be the
   executable's own: `uv --link-mode symlink` leaves the executable in its cache. */
bool find_script(char script[PATH_MAX])
{
    char path[PATH_MAX], beside[PATH_MAX];
    bool is_found = false, has_path = executed_path(path);

    for (int links = 0; has_path && links <= MAX_SYMLINKS; links++) {
        if (replace_name(strcpy(beside, path), SCRIPT) && access(beside, F_OK) == 0) {
            strcpy(script, beside);
            is_found = true;
        }
        has_path = follow_symlink(path);
    }
    return is_found;
}

void exec_python(char **argv)
{
    char script[PATH_MAX];

    if (!find_script(script)) {
        fputs("stella: " SCRIPT " is not in this program's folder; link to `stella` instead of "
              "copying it, or install Stella again\n",
              stderr);
        _exit(EXIT_NOT_FOUND);
    }
    execv(script, argv);
    int error = errno;

    fprintf(stderr, "stella: cannot run %s: %s; if its Python has moved, install Stella again\n",
            script, strerror(error));
    _exit(error == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE);
}
