/*
 * All that `stella diff` does once its arguments are parsed. The `stella` executable and the Python
 * command line both call this, so they print the same bytes and exit alike.
 */
#ifndef STELLA_COMMAND_H
#define STELLA_COMMAND_H

#include "diff.h"

enum diff_form {
    FORM_PATCH,
    FORM_NUMSTAT,
    FORM_BRIEF,
};

enum diff_operands {
    OPERANDS_INVALID,
    OPERANDS_TWO, /* OLD NEW */
    OPERANDS_GIT, /* what git passes to an external diff */
};

enum diff_colour {
    COLOUR_AUTO,
    COLOUR_ALWAYS,
    COLOUR_NEVER,
};

struct diff_command {
    const char *const *operands;
    size_t operand_count;
    enum diff_form form;
    size_t context_lines;
    bool is_recursive;
    size_t max_bytes;

    /* Print whole lines, and return 0 or an errno. For two files, it is called at most once. */
    int (*print)(void *context, struct text lines);
    bool takes_pieces; /* if so, `print` may get a large patch in parts that end anywhere */
    /* Report a failure, in plain ASCII. The command goes on to the next file. */
    void (*complain)(void *context, const char *message);
    /* Asked several times a second, and after a signal has interrupted a system call. */
    bool (*is_cancelled)(void *context);
    void *context;

    /* Results. Lines are counted only for FORM_NUMSTAT. */
    bool differs;
    size_t added, removed;
};

enum diff_operands diff_command_operands(const struct diff_command *command);

/* The path that will be opened for the old side, 0, or the new. NULL if there is none. */
const char *diff_command_path(const struct diff_command *command, int side);

/* Whether stdout is to have colour. */
bool diff_command_has_colour(const struct diff_command *command, enum diff_colour choice);

/* Returns the exit code. The operands must be valid. */
int diff_command_run(struct diff_command *command);

#endif
