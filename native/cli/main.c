/*
 * The `stella` executable. Starting Python takes many times longer than most diffs do, so this runs
 * what it can itself, and executes the Python command line for the rest.
 *
 * A fast path either finishes the command and exits, or returns and leaves no trace: it has read
 * from no pipe, written nothing, and changed nothing that `exec` keeps. Help and usage errors are
 * therefore Python's alone.
 */
#include "cli.h"

int main(int argc, char **argv)
{
    try_diff(argc, argv);
    try_daemon(argc, argv);
    exec_python(argv);
}
