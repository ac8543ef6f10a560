/* The connection between the `stella` executable and the daemon. Both ends use these functions, so
 * each checks the other by the same rule. cffi reads this file, so it holds only declarations.
 *
 * The socket is an abstract SOCK_SEQPACKET one. After `peer_handshake` the client sends one
 * request, then one byte for each signal that it receives. The daemon sends one reply. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

enum {
    PEER_NAME_BYTES = 48,
    PEER_MAX_FDS = 4,
    PEER_PROFILE_PARTS = 17,
    /* Linux's default send buffer takes a little more. A larger call takes the cold path. */
    PEER_MAX_REQUEST_BYTES = 200000,
};

/* A request is NUL-terminated strings: the client's umask and its number of arguments, in decimal,
 * its `stella-python`, its arguments and its environment. Its descriptors are its stdio and its
 * working directory. A reply is one of these bytes, and then the exit code. */
enum peer_reply {
    PEER_DECLINED = 1, /* nothing ran */
    PEER_EXITED,
};

struct peer {
    int socket;
    int pid;
    /* Its directory in /proc, which never comes to mean another process. */
    int proc_fd;
};

/* What /proc shows of a process's confinement: some texts, one after another. */
struct peer_profile {
    int starts[PEER_PROFILE_PARTS + 1];
    int errors[PEER_PROFILE_PARTS];
    char text[32768];
};

/* The abstract name of the daemon for this user and real path, without its leading NUL. */
void peer_socket_name(const char *workspace, char name[PEER_NAME_BYTES]);

/* Whether this thread blocks no signal and ignores none, apart from the two that Python ignores.
 * Its command would inherit that, and the daemon's cannot. */
bool peer_has_default_signals(void);

/* Find out which process is at the other end, and have each end prove that it may inspect the
 * other. Returns NULL, or else why not. Call `peer_close` either way. */
const char *peer_handshake(struct peer *peer, int socket, int timeout_ms);

/* The size of the next message, or -1 unless that very process sent it in time. `fds` gets its
 * descriptors, and -1 for the rest. With NULL, none is accepted. */
long peer_receive(const struct peer *peer, void *data, size_t size, int *fds, int timeout_ms);

/* It takes 0.1 ms, so each end does it while it would be waiting for the other. */
void peer_read_own_profile(struct peer_profile *own);

/* NULL if the peer has this process's rights and limits now, or else what differs. */
const char *peer_difference(const struct peer *peer, const struct peer_profile *own);

/* The socket stays open. */
void peer_close(struct peer *peer);
