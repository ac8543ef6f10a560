/* The launcher as Python sees it. cffi reads this file too, so it holds only plain declarations.
 *
 * A call is prepared (confined, and waiting), started (given its command), and released. All that
 * happens in between comes back as reports on its channel. Writing one byte to the channel sends
 * that signal to the command. The channel is also a lifeline: if Stella dies, the call ends.
 */
#pragma once
#include <stdbool.h>
#include <stddef.h>

/* What is done with a path. Mounts are made in the order of the list. */
enum path_kind {
    PATH_WRITABLE = 1,
    PATH_OVERLAY, /* writable, with the changes thrown away */
    PATH_SCRATCH, /* writable, and replaced by an empty folder in memory */
    PATH_DEVICE,
    PATH_PINNED, /* a folder that cannot be renamed or removed */
    PATH_FROZEN, /* read-only, though under a writable folder */
};

enum {
    MAX_INHERITED = 64
};

struct policy {
    bool confined;
    bool namespaces;
    bool deny_network;
    bool record_denials;
    /* What the command leaves running may stay until the call is ended. */
    bool may_linger;
    /* The command will get Stella's own stdio, and perhaps stay in its terminal's job. */
    bool shares_stdio;
    bool shares_terminal;
    /* More of Stella's descriptors that the command keeps: from 5 up, rising, and ended by 0. */
    int inherited[MAX_INHERITED];
    /* The Landlock features to use, or 0 for none. */
    int landlock_abi;
    /* It is prepared before its command is known. The last path is then a folder for the launcher
     * to make, and to remove if it is left empty. */
    bool is_ahead;
    /* Put off the set-up and the clearing up for this long, unless they are asked for sooner. */
    int delay_ms;
};

enum report_kind {
    REPORT_FAILED = 1, /* `name` is the set-up step, `number` its errno, `path` its subject */
    REPORT_STALE,      /* what was prepared ahead cannot be used, so nothing ran */
    REPORT_NOT_RUN,    /* `number` is exec's errno */
    REPORT_ADDRESS,    /* `program`, working in `path`, gave `address` to the system call `name` */
    REPORT_EXITED,     /* `number` is the wait status */
};

struct report {
    int kind;
    int number;
    /* For an address: the launcher refused it. Otherwise the kernel decided. */
    bool refused;
    /* For an exit: processes are left, as `may_linger` allows. */
    bool lingers;
    double cpu_seconds;
    unsigned address_size;
    unsigned char address[128];
    char name[48];
    char program[64];
    char path[512];
};

/* The bits of a probe's exit code: each attempt that succeeded. */
enum attempt {
    REACHED_PORT = 1,
    REACHED_SOCKET = 2,
    WROTE_OUTSIDE = 4,
    WROTE_CONTROL_FILE = 8,
    SIGNALLED_OUTSIDE = 16,
    SERVED_ITSELF = 32,
};

struct stamp {
    bool exists;
    unsigned long long inode;
    long long size, changed_s, changed_ns;
};

struct call;

/* Whether each of `paths`, which a NUL ends, still has its stamp. */
bool launch_stamps_match(const char *paths, const struct stamp *stamps, size_t count);

/* Whether the file is on a tmpfs. */
bool launch_is_in_memory(const char *path);

/* The kernel's Landlock version, or 0. */
int launch_landlock_abi(void);

/* While hidden, Stella's memory and /proc entry are closed to other processes of its user. */
void launch_hide_memory(bool hidden);

/* Begin the set-up, in the background. Each of `paths` is a kind's byte, a path and a NUL.
 * Returns NULL with errno set on failure. */
struct call *launch_prepare(const struct policy *policy, const char *paths, size_t size);

int launch_channel(const struct call *call);

/* The process that every process of the call descends from, or 0 before there is one. */
int launch_init_pid(const struct call *call);

/* Give the call its command. `words` holds the folder, `argc` arguments and then the environment,
 * each ended by a NUL. Three or four `fds` become its descriptors from 0 up. Returns an errno,
 * which is EPIPE if the call is already over.
 *
 * A probe runs no program. It makes the attempts of `enum attempt`, and its arguments are their
 * targets: a TCP port, a UDP port, a socket's path, a new file's path and a control file's. */
int launch_start(struct call *call, const char *words, size_t size, int argc, const int *fds,
                 int fd_count, bool is_probe);

/* Ask the init to end every process. Its last report follows. */
void launch_end(const struct call *call);

/* Whether the call is over and cleared up, so that releasing it takes no time. */
bool launch_is_cleared(const struct call *call);

/* End the call, wait until its init is gone, and free it. Returns whether a folder that the
 * launcher made is still there. */
bool launch_release(struct call *call);

/* Make a file with no name, and then fix its bytes for good. Each returns -1 with errno set. */
int launch_new_file(void);
int launch_seal(int fd);
