/*
 * The fast path of `stella diff`: parses its plain forms, and connects native/diff/command to this
 * process. Whatever may end in an error is left to Python, as far as that can be known beforehand.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli.h"
#include "command/command.h"
#include "command/format.h"
#include "text.h"

/* git passes the most. */
#define MAX_OPERANDS 9

/* Enough for any file, and too few to overflow. */
#define MAX_CONTEXT_DIGITS 9

/* Colour is added to about this much at a time, so that a large patch is not held twice. */
#define COLOURED_BYTES ((size_t)64 << 10)

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* The first three stop the command. The others would end it in `write`, which is to fail instead,
   as it does in Python. A handler, unlike SIG_IGN, does not outlive an `exec`. */
static const int CAUGHT_SIGNALS[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE, SIGXFSZ};

static volatile sig_atomic_t stop_signal;

struct invocation {
    struct diff_command command;
    const char *operands[MAX_OPERANDS];
    enum diff_colour colour;
    bool has_colour, is_terminal;
    bool needs_python; /* found out before anything was printed */
};

static bool parse_form(struct diff_command *command, enum diff_form form)
{
    bool is_first = command->form == FORM_PATCH || command->form == form;

    command->form = form;
    return is_first;
}

static bool parse_context(struct diff_command *command, const char *number)
{
    size_t digits = number ? strspn(number, "0123456789") : 0;

    if (digits == 0 || digits > MAX_CONTEXT_DIGITS || number[digits]) {
        return false;
    }
    command->context_lines = strtoul(number, NULL, 10);
    return true;
}

/* The value of the option at `**word`, given as `NAME=VALUE` or as two words. */
static const char *value_of(char ***word, const char *name)
{
    size_t size = strlen(name);

    if (strncmp(**word, name, size) != 0) {
        return NULL;
    }
    if ((**word)[size] == '=') {
        return **word + size + 1;
    }
    return !(**word)[size] && (*word)[1] ? *++*word : NULL;
}

static bool parse_long_option(struct invocation *invocation, char ***word)
{
    struct diff_command *command = &invocation->command;
    const char *option = **word;

    if (strcmp(option, "--numstat") == 0) {
        return parse_form(command, FORM_NUMSTAT);
    }
    if (strcmp(option, "--brief") == 0) {
        return parse_form(command, FORM_BRIEF);
    }
    if (strcmp(option, "--recursive") == 0) {
        command->is_recursive = true;
    } else if (strcmp(option, "--color") == 0 || strcmp(option, "--color=always") == 0) {
        invocation->colour = COLOUR_ALWAYS;
    } else if (strcmp(option, "--color=auto") == 0) {
        invocation->colour = COLOUR_AUTO;
    } else if (strcmp(option, "--color=never") == 0) {
        invocation->colour = COLOUR_NEVER;
    } else {
        return parse_context(command, value_of(word, "--unified"));
    }
    return true;
}

static bool parse_short_options(struct diff_command *command, char ***word)
{
    for (const char *letter = **word + 1; *letter; letter++) {
        if (*letter == 'U') {
            return parse_context(command, letter[1] ? letter + 1 : *++*word);
        }
        if (*letter == 'r') {
            command->is_recursive = true;
        } else if (*letter != 'u' && (*letter != 'q' || !parse_form(command, FORM_BRIEF))) {
            return false;
        }
    }
    return true;
}

static bool parse(struct invocation *invocation, char **word)
{
    struct diff_command *command = &invocation->command;
    bool takes_options = true, is_understood = true;

    for (; is_understood && *word; word++) {
        if (!takes_options || (*word)[0] != '-' || !(*word)[1]) {
            if (command->operand_count == MAX_OPERANDS) {
                return false;
            }
            invocation->operands[command->operand_count++] = *word;
        } else if (strcmp(*word, "--") == 0) {
            takes_options = false;
        } else if ((*word)[1] == '-') {
            is_understood = parse_long_option(invocation, &word);
        } else {
            is_understood = parse_short_options(command, &word);
        }
    }
    return is_understood && diff_command_operands(command) != OPERANDS_INVALID;
}

/* These are all the variables that the Python command line reads on its way to a diff. */
static bool has_plain_environment(void)
{
    const char *format = getenv("STELLA_OUTPUT_FORMAT");

    return (!format || !*format || strcmp(format, "text") == 0) && !getenv("_STELLA_COMPLETE") &&
           !getenv("STELLA_LOG");
}

/* On a terminal, the output may turn out to need Python, so it must come in one piece, and from
   files that can be read again. On macOS, a file that is opened through /dev/fd cannot be. */
static bool can_start_again(const char *path, const struct stat *st)
{
    return strcmp(path, "/dev/null") == 0 ||
           (S_ISREG(st->st_mode) && strncmp(path, "/dev/", 5) != 0);
}

static bool has_usable_files(const struct invocation *invocation)
{
    const struct diff_command *command = &invocation->command;
    int folders = 0;

    if (invocation->is_terminal && diff_command_operands(command) == OPERANDS_GIT) {
        return false;
    }
    for (int side = 0; side < 2; side++) {
        const char *path = diff_command_path(command, side);
        struct stat st;

        if (!path) {
            continue;
        }
        if (stat(path, &st) != 0 || access(path, R_OK) != 0 ||
            (uint64_t)st.st_size > command->max_bytes ||
            (invocation->is_terminal && !can_start_again(path, &st))) {
            return false;
        }
        folders += S_ISDIR(st.st_mode);
    }
    return folders == 0 || (folders == 2 && command->is_recursive);
}

static bool has_open_outputs(void)
{
    return fcntl(STDOUT_FILENO, F_GETFD) >= 0 && fcntl(STDERR_FILENO, F_GETFD) >= 0;
}

static void on_signal(int number)
{
    if (number != SIGPIPE && number != SIGXFSZ) {
        stop_signal = number;
    }
}

/* Without SA_RESTART, so that a signal ends a wait for a pipe. */
static void replace_handlers(void (*old)(int), void (*new)(int))
{
    struct sigaction action = {.sa_handler = new}, current;

    sigemptyset(&action.sa_mask);
    for (size_t at = 0; at < COUNT(CAUGHT_SIGNALS); at++) {
        /* `nohup` and a shell's `&` ignore a signal on purpose. */
        if (sigaction(CAUGHT_SIGNALS[at], NULL, &current) == 0 && current.sa_handler == old) {
            sigaction(CAUGHT_SIGNALS[at], &action, NULL);
        }
    }
}

static bool is_cancelled(void *context)
{
    return stop_signal || ((struct invocation *)context)->needs_python;
}

static int write_all(struct text text)
{
    while (text.size > 0 && !stop_signal) {
        /* macOS refuses more than INT_MAX at once. */
        ssize_t size = write(STDOUT_FILENO, text.data, min_size(text.size, INT_MAX));

        if (size >= 0) {
            text = text_from(text, size);
        } else if (errno == EAGAIN) {
            /* Node and some CI runners hand down a pipe that does not block. */
            poll(&(struct pollfd){.fd = STDOUT_FILENO, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            return errno;
        }
    }
    return stop_signal ? EINTR : 0;
}

static int write_in_colour(struct text lines)
{
    struct buffer coloured = {0};
    int error = 0;

    while (lines.size > 0 && !error) {
        size_t least = min_size(lines.size, COLOURED_BYTES) - 1;
        const char *newline = memchr(lines.data + least, '\n', lines.size - least);
        size_t size = newline ? (size_t)(newline + 1 - lines.data) : lines.size;

        coloured.size = 0;
        format_in_colour(&coloured, slice(lines, 0, size));
        error =
            coloured.has_failed ? ENOMEM : write_all((struct text){coloured.data, coloured.size});
        lines = text_from(lines, size);
    }
    buffer_free(&coloured);
    return error;
}

/* Which other characters a terminal may be shown is Python's rule, in `printable`. */
static bool is_plain_ascii(struct text text)
{
    for (size_t at = 0; at < text.size; at++) {
        unsigned char byte = text.data[at];

        if ((byte < ' ' || byte > '~') && byte != '\n' && byte != '\t') {
            return false;
        }
    }
    return true;
}

static int print(void *context, struct text lines)
{
    struct invocation *invocation = context;

    if (invocation->is_terminal && !is_plain_ascii(lines)) {
        invocation->needs_python = true;
        return ECANCELED;
    }
    return invocation->has_colour ? write_in_colour(lines) : write_all(lines);
}

static void complain(void *context, const char *message)
{
    (void)context;
    fprintf(stderr, "stella: %s\n", message);
}

void try_diff(int argc, char **argv)
{
    struct invocation invocation = {
        .command = {.operands = invocation.operands,
                    .context_lines = DIFF_CONTEXT_LINES,
                    .max_bytes = DIFF_MAX_BYTES,
                    .print = print,
                    .complain = complain,
                    .is_cancelled = is_cancelled,
                    .context = &invocation},
    };
    char seed[DIFF_SEED_BYTES];

    if (argc < 2 || strcmp(argv[1], "diff") != 0 || !parse(&invocation, argv + 2)) {
        return;
    }
    invocation.is_terminal = isatty(STDOUT_FILENO);
    if (!has_plain_environment() || !has_open_outputs() || !has_usable_files(&invocation) ||
        getentropy(seed, sizeof seed) != 0) {
        return;
    }
    invocation.has_colour = diff_command_has_colour(&invocation.command, invocation.colour);
    invocation.command.takes_pieces = !invocation.has_colour && !invocation.is_terminal;
    diff_init(seed);
    replace_handlers(SIG_DFL, on_signal);
    int code = diff_command_run(&invocation.command);

    if (invocation.needs_python) {
        replace_handlers(on_signal, SIG_DFL);
    }
    if (stop_signal || !invocation.needs_python) {
        exit(stop_signal ? 128 + stop_signal : code);
    }
}
