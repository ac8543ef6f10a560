/* `stella diff` for one pair of files: its output, its progress meter, its messages and exit code.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "internal.h"

#define EXIT_DIFFERENT 1
#define EXIT_TROUBLE 2

#define STDIN_NAME "/dev/stdin"

enum diff_operands diff_command_operands(const struct diff_command *command)
{
    if (command->operand_count == 2) {
        return OPERANDS_TWO;
    }
    return are_from_git(command->operands, command->operand_count) ? OPERANDS_GIT
                                                                   : OPERANDS_INVALID;
}

static bool is_stdin(const char *operand)
{
    return strcmp(operand, "-") == 0;
}

const char *diff_command_path(const struct diff_command *command, int side)
{
    if (command->operand_count != 2) {
        return git_path(command->operands, command->operand_count, side);
    }
    return is_stdin(command->operands[side]) ? STDIN_NAME : command->operands[side];
}

bool diff_command_has_colour(const struct diff_command *command, enum diff_colour choice)
{
    if (choice != COLOUR_AUTO) {
        return choice == COLOUR_ALWAYS;
    }
    /* git sets this once its stdout is a pipe to the pager, which it starts only on a terminal. */
    bool is_paged = diff_command_operands(command) == OPERANDS_GIT && getenv("GIT_PAGER_IN_USE");

    return (is_paged || isatty(STDOUT_FILENO)) && format_allows_colour();
}

bool should_stop(struct comparison *comparison)
{
    struct diff_command *command = comparison->command;

    return comparison->is_stopped =
               comparison->is_stopped || command->is_cancelled(command->context);
}

void complain(struct comparison *comparison, struct buffer *message)
{
    const char *text = message->has_failed ? DIFF_NO_MEMORY_MESSAGE : message->data;

    comparison->has_trouble = true;
    comparison->command->complain(comparison->command->context, text);
    buffer_free(message);
}

void complain_of_file(struct comparison *comparison, const char *path, int error)
{
    struct buffer message = {0};
    const char *advice = error == EACCES             ? "check its permissions"
                         : comparison->is_in_folders ? "repair or remove it"
                         : error == EISDIR           ? "give two files, or two folders with -r"
                                                     : "give two files";

    buffer_format(&message, "cannot read %q: %s; %s", path, strerror(error), advice);
    complain(comparison, &message);
}

static void print(struct comparison *comparison, struct text lines)
{
    int error = comparison->command->print(comparison->command->context, lines);

    /* A closed pipe means that the reader has seen enough, as `head` or a pager has. */
    if (error && error != EPIPE && !should_stop(comparison)) {
        struct buffer message = {0};

        buffer_format(&message, "cannot write the output: %s", strerror(error));
        complain(comparison, &message);
    }
    comparison->is_stopped |= error != 0;
}

static void print_buffer(struct comparison *comparison, struct buffer *lines)
{
    if (lines->has_failed) {
        complain(comparison, lines);
    } else if (lines->size > 0) {
        print(comparison, (struct text){lines->data, lines->size});
    }
    buffer_free(lines);
}

void print_difference(struct comparison *comparison, struct buffer *lines)
{
    comparison->command->differs = true;
    print_buffer(comparison, lines);
}

/* A meter on stderr, for the rare search that runs long. */
static bool on_progress(void *context, double progress)
{
    struct comparison *comparison = context;

    if (progress >= 0 && isatty(STDERR_FILENO)) {
        dprintf(STDERR_FILENO, "\rstella: comparing, %3d%%", (int)(100 * progress));
    } else if (progress >= 0 && !comparison->shows_progress) {
        dprintf(STDERR_FILENO,
                "stella: these files have little order in common; still comparing\n");
    }
    comparison->shows_progress |= progress >= 0;
    return !should_stop(comparison);
}

static void clear_progress(struct comparison *comparison)
{
    if (comparison->shows_progress && isatty(STDERR_FILENO)) {
        dprintf(STDERR_FILENO, "\r%24s\r", "");
    }
    comparison->shows_progress = false;
}

static char *alloc_patch(void *context, size_t size)
{
    struct comparison *comparison = context;

    if (size > comparison->patch.capacity) {
        pages_free(&comparison->patch);
        comparison->patch = pages_alloc(size);
    }
    comparison->patch_size = size;
    return comparison->patch.start;
}

static bool take_piece(void *context, size_t size)
{
    struct comparison *comparison = context;

    comparison->command->differs = true;
    print(comparison, (struct text){comparison->patch.start, size});
    return !comparison->is_stopped;
}

static enum diff_status run_core(struct comparison *comparison, const struct pair *pair,
                                 struct diff_result *result)
{
    const struct diff_command *command = comparison->command;
    struct buffer header = {.has_failed = pair->heading.has_failed};

    buffer_add(&header, (struct text){pair->heading.data, pair->heading.size});
    format_header(&header, pair->names[0], pair->names[1]);
    struct diff_request request = {
        .alloc_patch = command->form == FORM_PATCH ? alloc_patch : NULL,
        .take_piece = command->takes_pieces ? take_piece : NULL,
        .header = {header.data, header.size},
        .context_lines = command->context_lines,
        .text_only = command->form == FORM_PATCH,
        .bytes_only = command->form == FORM_BRIEF,
        .on_progress = on_progress,
        .context = comparison,
        .max_bytes = command->max_bytes,
    };
    enum diff_status status = header.has_failed
                                  ? DIFF_NO_MEMORY
                                  : diff_paths(&request, pair->paths[0], pair->paths[1], result);

    clear_progress(comparison);
    buffer_free(&header);
    return status;
}

static void print_result(struct comparison *comparison, struct pair *pair,
                         struct diff_result result)
{
    struct diff_command *command = comparison->command;
    bool differs = !result.same_bytes || pair->differs_anyway;
    struct buffer line = {0};

    command->differs |= differs;
    if (command->form == FORM_NUMSTAT && (differs || !comparison->is_in_folders)) {
        command->added += result.added;
        command->removed += result.removed;
        buffer_format(&line, "%z\t%z\t%q\n", result.added, result.removed, pair->counted_name);
    } else if (command->form == FORM_BRIEF && differs) {
        buffer_format(&line, "Files %q and %q differ\n", pair->names[0], pair->names[1]);
    } else if (differs && (result.same_bytes || result.is_binary)) {
        if (comparison->is_in_folders) {
            /* As in GNU diff, the note stands alone. */
            buffer_free(&pair->heading);
        }
        if (!result.same_bytes) {
            format_binary_note(&pair->heading, pair->names[0], pair->names[1]);
        }
        print_buffer(comparison, &pair->heading);
    } else if (differs && !result.is_in_pieces) {
        print(comparison, (struct text){comparison->patch.start, comparison->patch_size});
    }
    print_buffer(comparison, &line);
}

void compare_pair(struct comparison *comparison, struct pair *pair)
{
    struct diff_result result = {0};
    enum diff_status status = run_core(comparison, pair, &result);
    struct buffer message = {0};

    if (status == DIFF_OK) {
        print_result(comparison, pair, result);
    } else if (status == DIFF_IO_ERROR) {
        const char *path = pair->paths[result.failed_side];

        complain_of_file(comparison, path ? path : STDIN_NAME, result.os_error);
    } else if (status == DIFF_TOO_LARGE) {
        buffer_format(&message, "%q " DIFF_TOO_LARGE_MESSAGE, pair->names[result.failed_side]);
        complain(comparison, &message);
    } else if (status == DIFF_INPUT_CHANGED) {
        buffer_format(&message, "%q or %q changed, so the patch is cut short; compare them again",
                      pair->names[0], pair->names[1]);
        complain(comparison, &message);
    } else if (!comparison->is_stopped) {
        buffer_format(&message, DIFF_NO_MEMORY_MESSAGE);
        complain(comparison, &message);
    }
    buffer_free(&pair->heading);
}

/* Both are looked up before either is opened. Otherwise a name for a closed descriptor, such as `-`
   or /dev/fd/3, could come to mean the other file, and a missing file would wait for a pipe. */
static void compare_operands(struct comparison *comparison)
{
    const struct diff_command *command = comparison->command;
    struct pair pair = {0};
    int folders = 0;

    for (int side = 0; side < 2; side++) {
        const char *path = is_stdin(command->operands[side]) ? NULL : command->operands[side];
        struct stat st;

        pair.paths[side] = path;
        pair.counted_name = pair.names[side] = diff_command_path(command, side);
        if ((path ? stat(path, &st) : fstat(STDIN_FILENO, &st)) != 0) {
            complain_of_file(comparison, pair.names[side], errno);
            return;
        }
        folders += path && S_ISDIR(st.st_mode);
    }
    comparison->is_in_folders = command->is_recursive && folders == 2;
    if (comparison->is_in_folders) {
        compare_folders(comparison, pair.paths[0], pair.paths[1]);
    } else {
        compare_pair(comparison, &pair);
    }
}

int diff_command_run(struct diff_command *command)
{
    struct comparison comparison = {.command = command};
    bool is_for_git = diff_command_operands(command) == OPERANDS_GIT;

    if (is_for_git) {
        compare_for_git(&comparison, command->operands, command->operand_count);
    } else {
        compare_operands(&comparison);
    }
    pages_free(&comparison.patch);

    /* git takes any code but 0 to mean that its external diff died. */
    return comparison.has_trouble            ? EXIT_TROUBLE
           : command->differs && !is_for_git ? EXIT_DIFFERENT
                                             : 0;
}
