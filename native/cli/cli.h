/* The parts of the `stella` executable. */
#ifndef STELLA_CLI_H
#define STELLA_CLI_H

/* diff.c. Runs `stella diff` and exits. For any other command, and for one that it does not fully
   understand, it returns with nothing read, written or changed. */
void try_diff(int argc, char **argv);

/* python.c. Replace this process with the Python command line. */
_Noreturn void exec_python(char **argv);

#endif
