/* What the parts of `stella diff` share. */
#ifndef STELLA_COMMAND_INTERNAL_H
#define STELLA_COMMAND_INTERNAL_H

#include "command.h"
#include "format.h"
#include "runtime/arena.h"
#include "text.h"

#define NO_FILE "/dev/null"

struct comparison {
    struct diff_command *command;
    bool has_trouble;
    bool is_stopped; /* cancelled, or the output failed */
    bool shows_progress;
    bool is_in_folders;
    struct pages patch;
    size_t patch_size;
};

/* Two files, and how the output speaks of them. */
struct pair {
    const char *paths[2]; /* NULL for stdin */
    const char *names[2];
    const char *counted_name; /* in the line of counts */
    struct buffer heading;    /* goes before a patch */
    bool differs_anyway;      /* as when only a mode or a name changed */
};

/* command.c. Each of these frees its buffer. */
void compare_pair(struct comparison *comparison, struct pair *pair);
void print_difference(struct comparison *comparison, struct buffer *lines);
void complain(struct comparison *comparison, struct buffer *message);

void complain_of_file(struct comparison *comparison, const char *path, int error);
bool should_stop(struct comparison *comparison);

/* folders.c */
void compare_folders(struct comparison *comparison, const char *old, const char *new);

/* git.c */
bool are_from_git(const char *const *operands, size_t count);
const char *git_path(const char *const *operands, size_t count, int side);
void compare_for_git(struct comparison *comparison, const char *const *operands, size_t count);

#endif
