/* The launcher's interface to Python. cffi reads this file, so it holds only plain declarations.
 *
 * A `struct launch` is one launch of one command. Its channel is a socket on which Python receives
 * `struct report`s, and sends `struct answer`s and signals for the command, one byte each. End of
 * file on it kills the sandbox, so none outlives Stella. internal.h describes the processes and the
 * life of a launch. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

/* How a path appears in the sandbox. Mounts are made in the order that the paths are given. */
enum path_kind {
    PATH_WRITABLE = 1,
    PATH_OVERLAY, /* writable through an overlayfs, whose changes are discarded */
    PATH_TMPFS,   /* replaced by an empty tmpfs */
    PATH_DEVICE,
    PATH_NO_RENAME, /* a directory that cannot be renamed or removed */
    PATH_READ_ONLY, /* read-only, though under a writable directory */
    PATH_SOCKET,    /* a Unix socket outside the sandbox that may be connected to */
    /* With `namespaces`. Each PATH_THROWAWAY is at or below the PATH_LAYER before it. */
    PATH_LAYER,       /* the lower directory of an overlayfs, which is itself out of sight */
    PATH_THROWAWAY,   /* writable through that overlayfs, whose changes are discarded */
    PATH_HOST,        /* read-only and the host's own, though below a PATH_THROWAWAY */
    PATH_LAYER_STORE, /* a directory to create for the changes. Without one they are in memory */
    /* With `namespaces`, and mounted after all the others. Each PATH_MASK is covered, read-only, by
     * the placeholder that has the same path below PATH_PLACEHOLDERS. */
    PATH_PLACEHOLDERS,
    PATH_MASK,
    PATH_UNMASK,   /* shown again, though below a PATH_MASK */
    PATH_READABLE, /* with `restricts_reads`. It need not exist */
};

enum {
    MAX_PASS_FDS = 64,
    PROGRAM_BYTES = 64,
    /* The most that DNS carries over UDP without an extension. A longer query is cut short. */
    DNS_MESSAGE_BYTES = 512,
};

struct launch_options {
    bool confined;
    bool namespaces;
    bool deny_network;
    /* Run the supervisor. Without it, nothing is recorded and only `namespaces` has a loopback. */
    bool record_denials;
    /* The command may serve itself. Always set with `namespaces`. */
    bool can_listen;
    /* Ask Python about each TCP connect to anything but the command's own listeners. */
    bool has_relay;
    /* Background processes may outlive the command, until launch_kill. */
    bool allow_background;
    /* The command gets Stella's own stdio, and perhaps stays in its process group and session. */
    bool shares_stdio;
    bool shares_terminal;
    /* More of Stella's descriptors that the command inherits: ascending from 5, ended by 0. */
    int pass_fds[MAX_PASS_FDS];
    /* The Landlock ABI version to use, or 0 for no Landlock. */
    int landlock_abi;
    /* Landlock lets the command read only each PATH_READABLE, and what it may write. */
    bool restricts_reads;
    /* Prewarmed: set up before its command is known. */
    bool prewarm;
    /* The launcher creates the temporary directory, which is the last path, and removes it if it is
     * left empty. */
    bool makes_temp_dir;
    /* Delay set-up and teardown by this long, unless Python needs them sooner. */
    int delay_ms;
};

enum report_kind {
    REPORT_SETUP_FAILED = 1, /* `name` is the set-up step, `number` its errno, `path` its subject */
    REPORT_STALE,            /* the prewarmed sandbox is out of date, so nothing ran */
    REPORT_EXEC_FAILED,      /* `number` is exec's errno */
    REPORT_EXITED,           /* `number` is the wait status */
    REPORT_LEFTOVERS,        /* `fd` is layer `number`'s upper directory, which is not empty */
    /* In these, `program`, working in `path`, gave `address` to the system call `name`. */
    REPORT_DENIED,   /* it was refused, unless it is a Unix socket that Landlock allows */
    REPORT_UNSERVED, /* nothing listens on that port of the network namespace's loopback */
    REPORT_BOUND,
    REPORT_BIND_DENIED,
    REPORT_QUERY,   /* `message` has `number` bytes for the resolver. Answer, unless `id` is -1 */
    REPORT_CONNECT, /* it waits for an answer */
    /* Follows each answer that allowed a connect. `fd` is the other end of the socket, or -1. */
    REPORT_CONNECTED,
    /* Asks for the machine's addresses. The answer's `message` has `number`, in IPv6's form. */
    REPORT_ADDRESSES,
};

struct report {
    int kind;
    int number;
    long long id;
    int fd;
    bool is_udp;
    /* REPORT_DENIED: a Unix socket's file is behind a layer, which hides whether it is bound. */
    bool is_behind_layer;
    /* REPORT_EXITED: background processes remain. Only with `allow_background`. */
    bool has_background;
    double cpu_seconds;
    unsigned address_size;
    unsigned char address[128];
    char name[48];
    char program[PROGRAM_BYTES];
    union {
        char path[512];
        char message[DNS_MESSAGE_BYTES];
    };
};

/* Python's answer to the report with this `kind` and `id`. For a query, `message` has `number`
 * bytes, perhaps none. For a connect, `number` is an errno, or 0 to allow it. */
struct answer {
    int kind;
    int number;
    long long id;
    char message[DNS_MESSAGE_BYTES];
};

/* The bits of a probe's exit code: each attempt that succeeded. */
enum probe_result {
    REACHED_PORT = 1,
    REACHED_SOCKET = 2,
    WROTE_OUTSIDE = 4,
    WROTE_CONTROL_FILE = 8,
    SIGNALLED_OUTSIDE = 16,
    SERVED_ITSELF = 32,
    REACHED_LISTED = 64,
};

struct launch;

/* Whether `environ` has each of these NUL-terminated NAME=VALUE entries, in this order. No other
 * thread may change the environment meanwhile. */
bool launch_environ_contains(const char *entries, size_t size);

/* Whether the file is on a tmpfs. */
bool launch_is_tmpfs(const char *path);

/* The kernel's Landlock ABI version, or 0. */
int launch_landlock_abi(void);

/* Set or clear PR_SET_DUMPABLE, which lets the user's other processes read Stella's memory. */
void launch_set_dumpable(bool dumpable);

/* Start setting up a sandbox in the background. Each entry of `paths` is a `path_kind` byte, a path
 * and a NUL. Returns NULL with errno set on failure. */
struct launch *launch_create(const struct launch_options *options, const char *paths, size_t size);

int launch_channel(const struct launch *launch);

/* Read one report. Returns its size, which is 0 at end of file, or -1 with errno set. */
int launch_read_report(const struct launch *launch, struct report *report);

/* The pid of the init, the ancestor of every process in the sandbox, or 0 while there is none. */
int launch_init_pid(const struct launch *launch);

/* Run a command. `strings` holds the working directory, `argc` arguments and then the environment,
 * each NUL-terminated. The three or four `fds` become its descriptors from 0 up. Returns 0 or an
 * errno, which is EPIPE if the sandbox has already exited.
 *
 * A probe runs no program, and exits with a `probe_result`. Its arguments are its targets: a TCP
 * port, a UDP port, a socket's path, a new file's path, a control file's and an allowed port. */
int launch_start(struct launch *launch, const char *strings, size_t size, int argc, const int *fds,
                 int fd_count, bool is_probe);

/* Open a target for the probe: a listener at the Unix socket `path` or, if that is empty, on a free
 * port of 127.0.0.1, which is stored in `port`. Returns -1 with errno set on failure. */
int launch_listen(const char *path, bool is_datagram, int *port);

/* Whether a process in Stella's own network listens at this `struct sockaddr`. */
bool launch_has_listener(const char *address, size_t size, bool is_udp);

/* Whether a Unix socket is bound to this file. */
bool launch_is_bound(const char *path);

/* Ask the init to kill every process in the sandbox. Its last report follows. */
void launch_kill(const struct launch *launch);

/* Whether teardown has finished, so that launch_free will not block. */
bool launch_is_finished(const struct launch *launch);

/* Kill the sandbox, wait for its init to exit, and free `launch`. Returns whether the temporary
 * directory that the launcher created still exists. */
bool launch_free(struct launch *launch);

/* Create a memfd that can be sealed. Returns -1 with errno set on failure. */
int launch_memfd_create(void);
