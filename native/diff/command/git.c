/*
 * `stella diff` as git's external diff. For each path that changed, git passes one of
 *
 *     PATH                                                        if it is unmerged
 *     PATH OLD-FILE OLD-ID OLD-MODE NEW-FILE NEW-ID NEW-MODE
 *     the same, and NEW-PATH [HEADER-LINES]                       if the two names differ
 *
 * A side that does not exist is "/dev/null . .". For a symlink or a submodule, git writes a file of
 * the text that it would compare itself. The output is a patch that `git apply` takes.
 */
#include <stdlib.h>
#include <sys/stat.h>

#include "internal.h"

enum operand {
    PATH,
    OLD_FILE,
    OLD_ID,
    OLD_MODE,
    NEW_FILE,
    NEW_ID,
    NEW_MODE,
    NEW_PATH,
    HEADER_LINES,
};

struct version {
    const char *path, *file;
    unsigned mode; /* 0 if it does not exist */
};

static bool is_dot_or_made_of(const char *word, const char *digits)
{
    return strcmp(word, ".") == 0 || (*word && word[strspn(word, digits)] == '\0');
}

bool are_from_git(const char *const *operands, size_t count)
{
    /* A person who gives one file has forgotten the other. */
    if (count == 1) {
        return getenv("GIT_DIFF_PATH_COUNTER") != NULL;
    }
    return count > NEW_MODE && count <= HEADER_LINES + 1 &&
           is_dot_or_made_of(operands[OLD_ID], "0123456789abcdef") &&
           is_dot_or_made_of(operands[NEW_ID], "0123456789abcdef") &&
           is_dot_or_made_of(operands[OLD_MODE], "01234567") &&
           is_dot_or_made_of(operands[NEW_MODE], "01234567");
}

const char *git_path(const char *const *operands, size_t count, int side)
{
    return count == 1 ? NULL : operands[side ? NEW_FILE : OLD_FILE];
}

static void compare_versions(struct comparison *comparison, struct version old, struct version new,
                             const char *header_lines)
{
    struct buffer old_name = {0}, new_name = {0};

    /* Only `git diff --no-index` passes absolute paths. */
    buffer_format(&old_name, "a/%s", old.path + (*old.path == '/'));
    buffer_format(&new_name, "b/%s", new.path + (*new.path == '/'));
    if (old_name.has_failed || new_name.has_failed) {
        complain(comparison, old_name.has_failed ? &old_name : &new_name);
    } else {
        struct pair pair = {
            .paths = {old.mode ? old.file : NO_FILE, new.mode ? new.file : NO_FILE},
            .names = {old.mode ? old_name.data : NO_FILE, new.mode ? new_name.data : NO_FILE},
            .counted_name = new.path,
            .differs_anyway = old.mode != new.mode || *header_lines,
        };

        format_git_header(&pair.heading, old_name.data, new_name.data, old.mode, new.mode);
        buffer_format(&pair.heading, "%s", header_lines);
        compare_pair(comparison, &pair);
    }
    buffer_free(&old_name);
    buffer_free(&new_name);
}

void compare_for_git(struct comparison *comparison, const char *const *operands, size_t count)
{
    if (count == 1) {
        struct buffer line = {0};

        buffer_format(&line, "* Unmerged path %q\n", operands[PATH]);
        print_difference(comparison, &line);
        return;
    }
    struct version old = {operands[PATH], operands[OLD_FILE], strtoul(operands[OLD_MODE], NULL, 8)};
    struct version new = {operands[count > NEW_PATH ? NEW_PATH : PATH], operands[NEW_FILE],
                          strtoul(operands[NEW_MODE], NULL, 8)};

    /* `git diff --no-index` names a side that does not exist /dev/null. */
    old.path = old.mode ? old.path : new.path;
    new.path = new.mode ? new.path : old.path;

    /* A patch cannot turn a file into a symlink, so as in git, it is a deletion and a creation. */
    if (old.mode && new.mode && (old.mode ^ new.mode) & S_IFMT &&
        comparison->command->form == FORM_PATCH) {
        compare_versions(comparison, old, (struct version){.path = old.path}, "");
        if (!comparison->is_stopped) {
            compare_versions(comparison, (struct version){.path = new.path}, new, "");
        }
    } else {
        compare_versions(comparison, old, new, count > HEADER_LINES ? operands[HEADER_LINES] : "");
    }
}
