/* The seccomp supervisor, which runs in the init: see seccomp_unotify(2).
 *
 *   notify.c     receives the filter's notifications and Python's answers, and dispatches them
 *   target.c     reads the process that made a call, and reports on it
 *   sockets.c    makes the command's sockets, and holds a copy of each until it is connected
 *   address.c    compares and converts addresses
 *   inet.c       bind, listen and connect for TCP and UDP
 *   machine.c    the machine's own addresses, at which the command reaches itself
 *   unix.c       the same for Unix sockets
 *   sock_diag.c  asks the kernel which socket listens at an address
 *   dns.c        carries DNS messages to and from Python's stub
 *   relay.c      hands a connection to Python's relay
 *
 * Another thread of the command can change an address, or what a descriptor refers to, after it is
 * read here. So a call is left to continue only if nothing could be reached whatever it then names.
 * For `connect`, that takes Landlock ABI 9, which confines Unix sockets as well as TCP.
 * Otherwise the supervisor makes the call itself, with the address that it checked, on its copy of
 * the socket. The command holds the same socket throughout, so its options and its epoll
 * registration survive. Once the copy is closed, the socket can never be connected again.
 *
 * Sends always may continue: a stream socket ignores their address, and a datagram socket is a
 * socketpair, or is in the network namespace, or is restricted by Landlock.
 *
 * Nothing here parses what the command sends. Python does that, and decides which hosts it gets. */
#pragma once
#include <netinet/in.h>
#include <sys/un.h>

#include "../internal.h"
#include "netlink_compat.h"

#define DNS_PORT 53
/* See inet.c. */
#define OWN_TTL 255

#define MAX_HELD_SOCKETS 1024
#define MAX_LISTENERS 4096
/* As many as fit in an answer. */
#define MAX_MACHINE_ADDRESSES 32
/* Of each kind, how many questions may await Python's answer. Both kinds together fit in the
 * channel's buffer, so Python never blocks on writing an answer while the init blocks on a report.
 */
#define MAX_QUESTIONS 48

/* A handler returns the system call's result, or a negated errno, or one of these. */
enum {
    RESULT_CONTINUE = -5000, /* the kernel makes the call */
    RESULT_LATER,            /* the response is sent elsewhere */
};

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_un un;
    struct sockaddr_storage storage;
};

/* One intercepted system call. */
struct call {
    struct seccomp_notif notif;
    const char *name;
    /* The address that it was given, copied from the target. `size` is 0 if there is none. */
    union address address;
    socklen_t size;
    bool is_unreadable;
};

enum socket_kind {
    SOCKET_TCP,
    SOCKET_UDP, /* only in a network namespace */
    SOCKET_UNIX,
    SOCKET_DNS_PAIR, /* stands in for a UDP socket where there is no network namespace */
    SOCKET_DNS_STUB, /* the supervisor's own, on port 53 in the network namespace */
};

enum socket_state {
    SOCKET_IDLE,
    SOCKET_CONNECTING, /* the listener's backlog is full */
    SOCKET_ASKING,     /* Python is deciding */
};

struct held_socket {
    enum socket_kind kind;
    enum socket_state state;
    int family;
    ino_t inode;
    /* The copy of the command's socket, and where DNS queries arrive. Each may be -1. */
    int fd, query_fd;
    /* Where the command was last seen to have it, and how many sweeps have since missed it. */
    pid_t pid;
    int target_fd;
    int misses;
    /* The last call that named a destination, and whether it still awaits its response. */
    struct call call;
    bool is_awaited;
    char program[PROGRAM_BYTES];
};

/* A socket that the command has listened on. The kernel never reuses a cookie. */
struct listener {
    uint64_t cookie;
    ino_t inode;
    union address address;
};

/* A DNS query that Python has not answered yet. */
struct query {
    bool is_open;
    ino_t inode;
    union address client;
    socklen_t client_size;
};

/* The machine's addresses, and the calls that wait until they are known: see machine.c. */
struct machine {
    bool is_known;
    int address_count, waiting_count;
    union address addresses[MAX_MACHINE_ADDRESSES];
    struct seccomp_notif waiting[MAX_QUESTIONS];
};

/* Mapped at the first notification, so a command that uses no socket pays nothing for it. */
struct supervisor {
    const struct launch_options *options;
    const struct layers *layers;
    int notify_fd, diag_fd, epoll_fd;
    long next_retry_ms, next_sweep_ms;
    size_t held_count, held_limit, listener_count;
    int open_queries, open_connects;
    struct machine machine;
    struct query queries[MAX_QUESTIONS];
    struct held_socket held[MAX_HELD_SOCKETS];
    struct listener listeners[MAX_LISTENERS];
};

#define FOR_EACH_HELD(entry, supervisor)                                                           \
    for (struct held_socket *entry = (supervisor)->held;                                           \
         entry < (supervisor)->held + (supervisor)->held_count; entry++)

/* notify.c */
void respond(const struct supervisor *supervisor, uint64_t id, long result);
/* A system call's result, or its negated errno. */
long result_of(long returned);
long continue_connect(const struct supervisor *supervisor, long otherwise);

/* target.c */
#define PROC_PATH_BYTES 192
void proc_path(char path[PROC_PATH_BYTES], pid_t pid, const char *name);
void fd_path(char path[PROC_PATH_BYTES], pid_t pid, int fd);
/* Whether the target still waits for its response. */
bool is_waiting(const struct supervisor *supervisor, const struct call *call);
bool read_memory(const struct call *call, uint64_t source, void *buffer, size_t size);
bool write_memory(const struct supervisor *supervisor, const struct call *call, uint64_t target,
                  const void *buffer, size_t size);
void read_address(struct call *call);
void read_program(const struct call *call, char program[PROGRAM_BYTES]);
/* The inode of the socket that a process has at `fd`, or 0. */
ino_t socket_inode(pid_t pid, int fd);
bool is_udp_socket(const struct call *call);
struct report report_of(enum report_kind kind, const struct call *call);
struct report report_with_program(enum report_kind kind, const struct call *call);
void report_call(enum report_kind kind, const struct call *call, bool is_udp);

/* sockets.c */
long create_socket(struct supervisor *supervisor, const struct call *call);
/* A new entry with no descriptors, or NULL if the table is full. */
struct held_socket *add_held(struct supervisor *supervisor, enum socket_kind kind);
struct held_socket *find_held(struct supervisor *supervisor, ino_t inode);
struct held_socket *held_by_call(struct supervisor *supervisor, const struct call *call);
/* Both of these move other entries, so no pointer to one stays valid. */
void release_held(struct supervisor *supervisor, struct held_socket *held);
void sweep_held(struct supervisor *supervisor, int misses_to_release);
/* `connect`, without blocking even if the socket is a blocking one. */
long connect_now(int fd, const union address *address, socklen_t size);
bool is_blocking(int fd);

/* address.c */
socklen_t size_of(const union address *address);
const void *host_of(const union address *address, size_t *size);
unsigned port_of(const union address *address);
union address loopback_of(int family, unsigned port);
bool is_wildcard(const union address *address);
bool is_loopback(const union address *address);
/* What a connect reaches: the IPv4 address inside a mapped one, and the loopback for a wildcard. */
union address destination_of(const union address *address);
/* A destination as a socket of this family spells it. */
union address in_family(const union address *address, int family);
union address local_address(int fd);

/* inet.c */
long require_own_ttl(const struct supervisor *supervisor, const struct held_socket *held,
                     bool is_required);
long keep_on_loopback(int fd);
long inet_bind(struct supervisor *supervisor, struct call *call);
long inet_listen(struct supervisor *supervisor, const struct call *call);
long inet_connect(struct supervisor *supervisor, struct call *call);
long inet_send(struct supervisor *supervisor, struct call *call, bool is_fast_open);
/* Go on with a connect that is SOCKET_CONNECTING. */
long inet_retry(struct supervisor *supervisor, struct held_socket *held);

/* machine.c */
bool must_ask_for_addresses(const struct supervisor *supervisor, const struct call *call);
long ask_for_addresses(struct supervisor *supervisor, const struct call *call);
void answer_addresses(struct supervisor *supervisor, const struct answer *answer);
bool is_machine_address(const struct supervisor *supervisor, const union address *destination);
/* What stands in for one of those where there is no network namespace. */
union address loopback_alias(const union address *destination);

/* unix.c */
long unix_bind(struct supervisor *supervisor, const struct call *call);
long unix_connect(struct supervisor *supervisor, const struct call *call);
long unix_send(const struct supervisor *supervisor, const struct call *call);
long unix_retry(struct supervisor *supervisor, struct held_socket *held);

/* sock_diag.c */
int open_sock_diag(void);
/* Send one message and read its reply. Returns 0 or a negated errno. */
long netlink_request(int fd, struct nlmsghdr *request, struct nlmsghdr *reply, size_t capacity);
/* Returns 0 and the cookie of the socket that would get a packet for this address, or -ENOENT if
 * there is none, or another negated errno if that cannot be known. */
long find_listener(int diag_fd, const union address *address, bool is_udp, uint64_t *cookie);
bool is_own_listener(const struct supervisor *supervisor, uint64_t cookie);
bool is_own_socket_file(struct supervisor *supervisor, int file_fd);
long add_listener(struct supervisor *supervisor, const struct held_socket *held,
                  const union address *address);

/* dns.c */
long add_local_route(const union address *address);
long watch_queries(struct supervisor *supervisor, struct held_socket *held);
long use_resolver(struct supervisor *supervisor, const struct call *call, struct held_socket *held);
void drain_queries(const struct held_socket *held);
void answer_query(struct supervisor *supervisor, const struct answer *answer);
long imitate_udp(struct supervisor *supervisor, const struct call *call);

/* relay.c */
long ask_relay(struct supervisor *supervisor, struct held_socket *held);
void answer_connect(struct supervisor *supervisor, const struct answer *answer);
