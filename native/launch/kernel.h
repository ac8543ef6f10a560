/* The kernel interfaces that the launcher uses. They are spelled out because the build machine's
 * headers may be older than the kernel that runs it, or, with musl, not installed at all. */
#pragma once
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

/* New system calls have one number on every architecture. */
enum {
    NR_IO_URING_SETUP = 425,
    NR_IO_URING_ENTER = 426,
    NR_IO_URING_REGISTER = 427,
    NR_OPEN_TREE = 428,
    NR_MOVE_MOUNT = 429,
    NR_CLONE3 = 435,
    NR_CLOSE_RANGE = 436,
    NR_OPENAT2 = 437,
    NR_PIDFD_GETFD = 438,
    NR_MOUNT_SETATTR = 442,
    NR_LANDLOCK_CREATE_RULESET = 444,
    NR_LANDLOCK_ADD_RULE = 445,
    NR_LANDLOCK_RESTRICT_SELF = 446,
};

#if !defined(SYS_statx) && defined(__x86_64__)
#define SYS_statx 332
#elif !defined(SYS_statx) && defined(__aarch64__)
#define SYS_statx 291
#endif

/* Mounts */
enum {
    TREE_CLONE = 1,
    TREE_RECURSIVE = 0x8000,
    MOVE_FROM_FD = 4,
    ATTRIBUTE_READ_ONLY = 1,
    ATTRIBUTE_NO_DEVICES = 4,
    STATUS_MOUNT_ROOT = 0x2000,
};

struct mount_change {
    uint64_t set, clear, propagation, user_namespace;
};

struct extended_status {
    uint32_t mask, block_size;
    uint64_t attributes;
    uint64_t rest[30];
};

/* seccomp */
#define ACTION_KILL 0x80000000u
#define ACTION_ERRNO 0x00050000u
#define ACTION_NOTIFY 0x7fc00000u
#define ACTION_ALLOW 0x7fff0000u

enum {
    SET_MODE_FILTER = 1,
    FILTER_KEEP_SPECULATION = 4,
    FILTER_NEW_LISTENER = 8,
    FILTER_WAIT_KILLABLE = 32,
    LISTENER_SYNC_WAKE_UP = 1,
    RESPONSE_CONTINUE = 1,
};

struct system_call {
    int32_t number;
    uint32_t architecture;
    uint64_t instruction_pointer;
    uint64_t arguments[6];
};

struct notification {
    uint64_t id;
    uint32_t pid, flags;
    struct system_call call;
};

struct response {
    uint64_t id;
    int64_t value;
    int32_t error;
    uint32_t flags;
};

struct added_fd {
    uint64_t id;
    uint32_t flags, source, target, target_flags;
};

#define LISTENER_RECEIVE _IOWR('!', 0, struct notification)
#define LISTENER_RESPOND _IOWR('!', 1, struct response)
#define LISTENER_ADD_FD _IOW('!', 3, struct added_fd)
#define LISTENER_SET_FLAGS _IOW('!', 4, uint64_t)

/* Classic BPF */
enum {
    OP_LOAD = 0x20,
    OP_AND = 0x54,
    OP_IF_EQUAL = 0x15,
    OP_IF_AT_LEAST = 0x35,
    OP_IF_ANY_BIT = 0x45,
    OP_RETURN = 0x06,
};

struct instruction {
    uint16_t operation;
    uint8_t skip_if_true, skip_if_false;
    uint32_t operand;
};

struct program {
    unsigned short length;
    const struct instruction *code;
};

/* Landlock */
enum {
    RULESET_VERSION = 1,
    RULE_PATH_BENEATH = 1,

    ACCESS_WRITE_FILE = 1 << 1,
    ACCESS_REMOVE_DIR = 1 << 4,
    ACCESS_REMOVE_FILE = 1 << 5,
    ACCESS_MAKE_CHAR = 1 << 6,
    ACCESS_MAKE_DIR = 1 << 7,
    ACCESS_MAKE_FILE = 1 << 8,
    ACCESS_MAKE_SOCKET = 1 << 9,
    ACCESS_MAKE_FIFO = 1 << 10,
    ACCESS_MAKE_BLOCK = 1 << 11,
    ACCESS_MAKE_SYMLINK = 1 << 12,
    ACCESS_REFER = 1 << 13,
    ACCESS_TRUNCATE = 1 << 14,
    ACCESS_IOCTL_DEVICE = 1 << 15,
    ACCESS_RESOLVE_UNIX = 1 << 16,

    SCOPE_ABSTRACT_SOCKET = 1,
    SCOPE_SIGNAL = 2,
};

struct ruleset {
    uint64_t handled_files, handled_network, scoped;
};

struct __attribute__((packed)) path_rule {
    uint64_t allowed;
    int32_t fd;
};

/* Others */
enum {
    CAPABILITY_VERSION_3 = 0x20080522,
    WAIT_ON_FUTEX = 0,
    WAKE_FUTEX = 1,
    NETLINK_ROUTING = 0,
    NETLINK_OPTIONS = 270,
    SOCKET_TYPE_MASK = 0xf,
};
