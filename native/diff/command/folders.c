/*
 * `stella diff -r`, which prints what GNU `diff -ru` does in the C locale. Symlinks are followed,
 * and only regular files are opened. Counts have no line for "Only in", so for those, as in git, a
 * file that one side lacks is compared with an empty one.
 */
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "internal.h"

/* One side's entry. A side that lacks it has no path, and a mode of 0. */
struct entry {
    const char *path;
    struct stat st;
    const struct entry *parent;
};

struct listing {
    struct dirent **names;
    int count, next;
};

static void compare_entries(struct comparison *comparison, const struct entry *entries);

static int is_child(const struct dirent *each)
{
    return strcmp(each->d_name, ".") != 0 && strcmp(each->d_name, "..") != 0;
}

static int by_bytes(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static bool is_same_file(const struct entry *a, const struct entry *b)
{
    return a->st.st_dev == b->st.st_dev && a->st.st_ino == b->st.st_ino;
}

static bool list_folder(struct comparison *comparison, const struct entry *folder,
                        struct listing *listing)
{
    if (!folder->path) {
        return true;
    }
    for (const struct entry *above = folder->parent; above; above = above->parent) {
        if (is_same_file(above, folder)) {
            complain_of_file(comparison, folder->path, ELOOP);
            return false;
        }
    }
    while ((listing->count = scandir(folder->path, &listing->names, is_child, by_bytes)) < 0) {
        int error = errno;

        if (should_stop(comparison)) {
            return false;
        }
        if (error != EINTR) {
            complain_of_file(comparison, folder->path, error);
            return false;
        }
    }
    return true;
}

static void free_listing(struct listing *listing)
{
    for (int at = 0; at < listing->count; at++) {
        free(listing->names[at]);
    }
    free(listing->names);
}

static bool find_child(struct comparison *comparison, struct entry *child, const char *name,
                       struct buffer *path)
{
    const char *folder = child->parent->path;

    buffer_format(path, folder[strlen(folder) - 1] == '/' ? "%s%s" : "%s/%s", folder, name);
    if (path->has_failed) {
        complain(comparison, path);
        return false;
    }
    child->path = path->data;
    if (stat(child->path, &child->st) != 0) {
        complain_of_file(comparison, child->path, errno);
        return false;
    }
    return true;
}

/* `names` has the child's name on each side that has it. */
static void compare_child(struct comparison *comparison, const struct entry *folders,
                          const char *const *names)
{
    struct entry children[2] = {{.parent = &folders[0]}, {.parent = &folders[1]}};
    struct buffer paths[2] = {{0}}, line = {0};
    bool is_found = true;

    if (!(names[0] && names[1]) && comparison->command->form != FORM_NUMSTAT) {
        buffer_format(&line, "Only in %q: %q\n", folders[!names[0]].path, names[!names[0]]);
        print_difference(comparison, &line);
        return;
    }
    for (int side = 0; side < 2; side++) {
        is_found &=
            !names[side] || find_child(comparison, &children[side], names[side], &paths[side]);
    }
    if (is_found) {
        compare_entries(comparison, children);
    }
    buffer_free(&paths[0]);
    buffer_free(&paths[1]);
}

static const char *peek(const struct listing *listing)
{
    return listing->next < listing->count ? listing->names[listing->next]->d_name : NULL;
}

static void compare_children(struct comparison *comparison, const struct entry *folders)
{
    struct listing old = {0}, new = {0};

    if (list_folder(comparison, &folders[0], &old) && list_folder(comparison, &folders[1], &new)) {
        while ((peek(&old) || peek(&new)) && !should_stop(comparison)) {
            int order = !peek(&old) ? 1 : !peek(&new) ? -1 : strcmp(peek(&old), peek(&new));

            compare_child(
                comparison, folders,
                (const char *[]){order <= 0 ? peek(&old) : NULL, order >= 0 ? peek(&new) : NULL});
            old.next += order <= 0;
            new.next += order >= 0;
        }
    }
    free_listing(&old);
    free_listing(&new);
}

static void compare_files(struct comparison *comparison, const char *old, const char *new)
{
    struct pair pair = {.counted_name = new ? new : old, .differs_anyway = !old || !new};

    pair.paths[0] = pair.names[0] = old ? old : NO_FILE;
    pair.paths[1] = pair.names[1] = new ? new : NO_FILE;
    buffer_format(&pair.heading, "diff -r %p %p\n", pair.names[0], pair.names[1]);
    compare_pair(comparison, &pair);
}

static const char *kind_of(const struct entry *entry)
{
    switch (entry->st.st_mode & S_IFMT) {
    case S_IFREG:
        return entry->st.st_size ? "regular file" : "regular empty file";
    case S_IFDIR:
        return "directory";
    case S_IFIFO:
        return "fifo";
    case S_IFSOCK:
        return "socket";
    case S_IFBLK:
        return "block special file";
    default:
        return "character special file";
    }
}

static void compare_entries(struct comparison *comparison, const struct entry *entries)
{
    const struct entry *old = &entries[0], *new = &entries[1], none = {0};
    bool has_both = old->path && new->path;
    mode_t kind = (old->path ? old : new)->st.st_mode & S_IFMT;
    bool is_one_kind = !has_both || kind == (new->st.st_mode & S_IFMT);
    struct buffer line = {0};

    if (has_both && is_same_file(old, new)) {
        return;
    }
    if (is_one_kind && kind == S_IFDIR) {
        comparison->command->differs |= !has_both;
        compare_children(comparison, entries);
    } else if (is_one_kind && kind == S_IFREG) {
        compare_files(comparison, old->path, new->path);
    } else if (comparison->command->form != FORM_NUMSTAT) {
        buffer_format(&line, "File %q is a %s while file %q is a %s\n", old->path, kind_of(old),
                      new->path, kind_of(new));
        print_difference(comparison, &line);
    } else if (has_both) {
        compare_entries(comparison, (struct entry[]){*old, none});
        compare_entries(comparison, (struct entry[]){none, *new});
    } else {
        comparison->command->differs = true;
    }
}

void compare_folders(struct comparison *comparison, const char *old, const char *new)
{
    struct entry folders[2] = {{.path = old}, {.path = new}};

    for (struct entry *folder = folders; folder < folders + 2; folder++) {
        if (stat(folder->path, &folder->st) != 0) {
            complain_of_file(comparison, folder->path, errno);
            return;
        }
    }
    compare_entries(comparison, folders);
}
