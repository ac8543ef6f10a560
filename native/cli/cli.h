/* The parts of the `stella` executable. */
#ifndef STELLA_CLI_H
#define STELLA_CLI_H

#include <limits.h>
#include <stdbool.h>

/* diff.c. Runs `stella diff` and exits. For any other command, and for one that it does not fully
   understand, it returns with nothing read, written or changed. */
void try_diff(int argc, char **argv);

/* forward.c. Has a running daemon carry out `stella exec` or `stella call`, and exits. It returns
   if there is none, or if that has run nothing. */
void try_daemon(int argc, char **argv);

/* python.c. The path of the Python command line that belongs to this executable. */
bool find_script(char script[PATH_MAX]);

/* python.c. Replace this process with the Python command line. */
_Noreturn void exec_python(char **argv);

#endif
