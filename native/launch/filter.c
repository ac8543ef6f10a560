/* The seccomp filter. It decides which sockets can be made, and leaves their use alone. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

#include "call.h"
#include "kernel.h"

#if defined(__x86_64__) && !defined(__ILP32__)
#define ARCHITECTURE 0xc000003eu
#elif defined(__aarch64__) && defined(__AARCH64EL__)
#define ARCHITECTURE 0xc00000b7u
#else
/* The rules assume little-endian arguments and no socketcall, so other machines get no filter. */
#define ARCHITECTURE 0u
#endif

/* x32 shares x86-64's architecture value, and sets this bit in its numbers. */
#define OTHER_ABI_BIT 0x40000000u
#define REFUSE(error) (ACTION_ERRNO | (error))

/* About twice what the longest policy needs. */
enum {
    MAX_INSTRUCTIONS = 256
};

struct filter {
    struct instruction code[MAX_INSTRUCTIONS];
    unsigned short length;
};

static void emit(struct filter *filter, struct instruction instruction)
{
    errno = E2BIG;
    must(filter->length < MAX_INSTRUCTIONS ? 0 : -1, "build the seccomp filter");
    filter->code[filter->length++] = instruction;
}

static void load(struct filter *filter, size_t offset)
{
    emit(filter, (struct instruction){.operation = OP_LOAD, .operand = (uint32_t)offset});
}

/* The low half, which is all that the kernel reads of an int. */
static void load_argument(struct filter *filter, size_t index)
{
    load(filter, offsetof(struct system_call, arguments) + index * sizeof(uint64_t));
}

static void mask(struct filter *filter, uint32_t bits)
{
    emit(filter, (struct instruction){.operation = OP_AND, .operand = bits});
}

static void decide(struct filter *filter, uint32_t action)
{
    emit(filter, (struct instruction){.operation = OP_RETURN, .operand = action});
}

static void decide_if(struct filter *filter, uint16_t test, uint32_t value, uint32_t action)
{
    emit(filter, (struct instruction){.operation = test, .skip_if_false = 1, .operand = value});
    decide(filter, action);
}

static void decide_unless(struct filter *filter, uint32_t value, uint32_t action)
{
    emit(filter,
         (struct instruction){.operation = OP_IF_EQUAL, .skip_if_true = 1, .operand = value});
    decide(filter, action);
}

/* Open a block that runs only if the loaded word has this value. `otherwise` closes it. */
static size_t when(struct filter *filter, uint32_t value)
{
    emit(filter, (struct instruction){.operation = OP_IF_EQUAL, .operand = value});
    return filter->length;
}

/* Every block ends in a decision, so what follows it still has the word that it tested. */
static void otherwise(struct filter *filter, size_t block, uint32_t action)
{
    decide(filter, action);
    filter->code[block - 1].skip_if_false = (uint8_t)(filter->length - block);
}

static void on(struct filter *filter, uint32_t value, uint32_t action)
{
    decide_if(filter, OP_IF_EQUAL, value, action);
}

static void decide_unless_null(struct filter *filter, size_t index, uint32_t action)
{
    size_t offset = offsetof(struct system_call, arguments) + index * sizeof(uint64_t);
    load(filter, offset);
    decide_unless(filter, 0, action);
    load(filter, offset + sizeof(uint32_t));
    decide_unless(filter, 0, action);
}

static void limit_sockets(struct filter *filter, const struct policy *policy, bool has_listener)
{
    uint32_t decoy = has_listener ? ACTION_NOTIFY : REFUSE(EACCES);
    uint32_t internet = policy->namespaces ? ACTION_ALLOW : decoy;

    size_t call = when(filter, SYS_socket);
    load_argument(filter, 0);
    on(filter, AF_UNIX, confines_unix_sockets(policy) ? ACTION_ALLOW : decoy);
    on(filter, AF_INET, internet);
    on(filter, AF_INET6, internet);
    decide_unless(filter, AF_NETLINK, REFUSE(EACCES));
    load_argument(filter, 2);
    on(filter, NETLINK_ROUTING, ACTION_ALLOW);
    otherwise(filter, call, REFUSE(EACCES));

    call = when(filter, SYS_socketpair);
    load_argument(filter, 0);
    decide_unless(filter, AF_UNIX, REFUSE(EACCES));
    load_argument(filter, 1);
    mask(filter, SOCKET_TYPE_MASK);
    on(filter, SOCK_STREAM, ACTION_ALLOW);
    on(filter, SOCK_SEQPACKET, ACTION_ALLOW);
    /* Either end of a datagram pair can send to any address. */
    otherwise(filter, call, confines_unix_sockets(policy) ? ACTION_ALLOW : REFUSE(EACCES));
}

/* For the record only: whatever the listener answers, there is no socket that leads out. */
static void watch_addresses(struct filter *filter, const struct policy *policy)
{
    on(filter, SYS_connect, ACTION_NOTIFY);
    on(filter, SYS_bind, ACTION_NOTIFY);
    on(filter, SYS_sendmsg, ACTION_NOTIFY);
    on(filter, SYS_sendmmsg, ACTION_NOTIFY);
    size_t call = when(filter, SYS_sendto);
    decide_unless_null(filter, 4, ACTION_NOTIFY);
    otherwise(filter, call, ACTION_ALLOW);

    if (!policy->namespaces) {
        /* A decoy has no TCP or IP options, and programs would give up before naming an address. */
        call = when(filter, SYS_setsockopt);
        load_argument(filter, 1);
        on(filter, SOL_SOCKET, ACTION_ALLOW);
        on(filter, NETLINK_OPTIONS, ACTION_ALLOW);
        otherwise(filter, call, REFUSE(0));
    }
}

static void close_side_doors(struct filter *filter)
{
    /* io_uring makes sockets without a system call. libuv probes it, and falls back on ENOSYS. */
    on(filter, NR_IO_URING_SETUP, REFUSE(ENOSYS));
    on(filter, NR_IO_URING_ENTER, REFUSE(ENOSYS));
    on(filter, NR_IO_URING_REGISTER, REFUSE(ENOSYS));
    /* This can have the kernel look up a name in the DNS, from outside the sandbox. */
    on(filter, SYS_request_key, REFUSE(ENOSYS));

    /* Typing into the terminal would run commands in the user's shell. */
    size_t call = when(filter, SYS_ioctl);
    load_argument(filter, 1);
    on(filter, TIOCSTI, REFUSE(EPERM));
    on(filter, TIOCLINUX, REFUSE(EPERM));
    otherwise(filter, call, ACTION_ALLOW);

    /* A listener of the command's own would be asked before ours, and could say "go on". */
    call = when(filter, SYS_seccomp);
    load_argument(filter, 1);
    decide_if(filter, OP_IF_ANY_BIT, FILTER_NEW_LISTENER, REFUSE(EBUSY));
    otherwise(filter, call, ACTION_ALLOW);
}

static void protect_other_processes(struct filter *filter, const struct policy *policy)
{
    /* A low limit on CPU time kills as surely as a signal. */
    size_t call = when(filter, SYS_prlimit64);
    load_argument(filter, 0);
    on(filter, 0, ACTION_ALLOW);
    decide_unless_null(filter, 2, REFUSE(EPERM));
    otherwise(filter, call, ACTION_ALLOW);

    if (policy->shares_terminal && !confines_signals(policy)) {
        /* The terminal's job includes Stella, even as seen from another PID namespace. */
        call = when(filter, SYS_kill);
        load_argument(filter, 0);
        on(filter, 0, REFUSE(EPERM));
        otherwise(filter, call, ACTION_ALLOW);
    }
    if (!policy->namespaces && policy->landlock_abi == 0) {
        /* Nothing else stops the command from borrowing another process's network. */
        on(filter, SYS_ptrace, REFUSE(EPERM));
        on(filter, SYS_process_vm_readv, REFUSE(EPERM));
        on(filter, SYS_process_vm_writev, REFUSE(EPERM));
        on(filter, NR_PIDFD_GETFD, REFUSE(EPERM));
    }
}

static void refuse_new_user(struct filter *filter, uint32_t number)
{
    size_t call = when(filter, number);
    load_argument(filter, 0);
    decide_if(filter, OP_IF_ANY_BIT, CLONE_NEWUSER, REFUSE(EPERM));
    otherwise(filter, call, ACTION_ALLOW);
}

/* The kernel keeps a mount point from being removed only by those who see the mount. With a user
 * namespace of its own, the command could leave the mounts behind and remove a control file. */
static void refuse_user_namespaces(struct filter *filter)
{
    refuse_new_user(filter, SYS_unshare);
    refuse_new_user(filter, SYS_clone);
    /* Its flags are out of a filter's sight. C libraries fall back on clone. */
    on(filter, NR_CLONE3, REFUSE(ENOSYS));
}

static void refuse_truncating_open(struct filter *filter, uint32_t number, size_t flags_index)
{
    size_t call = when(filter, number);
    load_argument(filter, flags_index);
    mask(filter, O_TRUNC | O_WRONLY | O_RDWR);
    on(filter, O_TRUNC, REFUSE(EACCES));
    on(filter, O_TRUNC | O_WRONLY | O_RDWR, REFUSE(EACCES));
    otherwise(filter, call, ACTION_ALLOW);
}

/* Early Landlock checks only opens for writing, so the other ways to empty a file must go. */
static void refuse_unchecked_truncation(struct filter *filter)
{
    on(filter, SYS_truncate, REFUSE(EACCES));
    on(filter, NR_OPENAT2, REFUSE(ENOSYS));
    refuse_truncating_open(filter, SYS_openat, 2);
#ifdef SYS_open
    refuse_truncating_open(filter, SYS_open, 1);
#endif
}

static long try_filter(const struct policy *policy, unsigned flags)
{
    struct filter filter = {.length = 0};
    bool has_listener = flags & FILTER_NEW_LISTENER;

    load(&filter, offsetof(struct system_call, architecture));
    decide_unless(&filter, ARCHITECTURE, ACTION_KILL);
    load(&filter, offsetof(struct system_call, number));
    decide_if(&filter, OP_IF_AT_LEAST, OTHER_ABI_BIT, REFUSE(ENOSYS));
    if (policy->deny_network) {
        limit_sockets(&filter, policy, has_listener);
    }
    if (has_listener) {
        watch_addresses(&filter, policy);
    }
    close_side_doors(&filter);
    protect_other_processes(&filter, policy);
    if (policy->namespaces) {
        refuse_user_namespaces(&filter);
    }
    if (!policy->namespaces && policy->landlock_abi > 0 && !confines_truncation(policy)) {
        refuse_unchecked_truncation(&filter);
    }
    decide(&filter, ACTION_ALLOW);

    /* Before 5.16, a filter would otherwise turn on a mitigation that slows the command down. */
    struct program program = {.length = filter.length, .code = filter.code};
    return syscall(SYS_seccomp, SET_MODE_FILTER, flags | FILTER_KEEP_SPECULATION, &program);
}

int install_filter(const struct policy *policy)
{
    const char *step = "install the seccomp filter";
    errno = ENOSYS;
    must(ARCHITECTURE != 0 ? 0 : -1, step);
    if (!policy->record_denials) {
        must(try_filter(policy, 0), step);
        return -1;
    }
    /* Both extras are recent, and only make the wait for an answer shorter and steadier. */
    long listener = try_filter(policy, FILTER_NEW_LISTENER | FILTER_WAIT_KILLABLE);
    if (listener < 0 && errno == EINVAL) {
        listener = try_filter(policy, FILTER_NEW_LISTENER);
    }
    must(listener, "listen for denials");
    syscall(SYS_ioctl, listener, LISTENER_SET_FLAGS, LISTENER_SYNC_WAKE_UP);
    return (int)listener;
}
