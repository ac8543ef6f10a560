/* The seccomp filter, assembled as classic BPF. It limits which sockets can be created, sends the
 * calls that name an address to the supervisor, and blocks those that would bypass the sandbox. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>

#include "internal.h"

#if defined(__x86_64__) && !defined(__ILP32__)
#define NATIVE_AUDIT_ARCH AUDIT_ARCH_X86_64
#elif defined(__aarch64__) && defined(__AARCH64EL__)
#define NATIVE_AUDIT_ARCH AUDIT_ARCH_AARCH64
#else
/* The rules assume little-endian arguments and no socketcall, so other machines get no filter. */
#define NATIVE_AUDIT_ARCH 0u
#endif

#define RET_ERRNO(error) (SECCOMP_RET_ERRNO | (error))

/* Well above what the longest policy needs. */
#define MAX_INSTRUCTIONS 256

struct filter {
    struct sock_filter code[MAX_INSTRUCTIONS];
    unsigned short length;
};

static void emit(struct filter *filter, struct sock_filter instruction)
{
    errno = E2BIG;
    must(filter->length < MAX_INSTRUCTIONS ? 0 : -1, "build the seccomp filter");
    filter->code[filter->length++] = instruction;
}

static void load(struct filter *filter, size_t offset)
{
    emit(filter, (struct sock_filter){.code = BPF_LD | BPF_W | BPF_ABS, .k = (uint32_t)offset});
}

/* Load the low 32 bits, which is all that the kernel reads of an int argument. */
static void load_arg(struct filter *filter, size_t index)
{
    load(filter, offsetof(struct seccomp_data, args) + index * sizeof(uint64_t));
}

static void mask(struct filter *filter, uint32_t bits)
{
    emit(filter, (struct sock_filter){.code = BPF_ALU | BPF_AND | BPF_K, .k = bits});
}

static void ret(struct filter *filter, uint32_t action)
{
    emit(filter, (struct sock_filter){.code = BPF_RET | BPF_K, .k = action});
}

static void ret_if(struct filter *filter, uint16_t jump, uint32_t value, uint32_t action)
{
    emit(filter, (struct sock_filter){.code = jump, .jf = 1, .k = value});
    ret(filter, action);
}

static void ret_if_ne(struct filter *filter, uint32_t value, uint32_t action)
{
    emit(filter, (struct sock_filter){.code = BPF_JMP | BPF_JEQ | BPF_K, .jt = 1, .k = value});
    ret(filter, action);
}

/* Begin a block that runs only if the accumulator equals `value`. end_if closes it. */
static size_t begin_if(struct filter *filter, uint32_t value)
{
    emit(filter, (struct sock_filter){.code = BPF_JMP | BPF_JEQ | BPF_K, .k = value});
    return filter->length;
}

/* Every block ends in a return, so the code after it still has the accumulator that it tested. */
static void end_if(struct filter *filter, size_t block, uint32_t action)
{
    ret(filter, action);
    filter->code[block - 1].jf = (uint8_t)(filter->length - block);
}

static void ret_if_eq(struct filter *filter, uint32_t value, uint32_t action)
{
    ret_if(filter, BPF_JMP | BPF_JEQ | BPF_K, value, action);
}

static void ret_if_arg_not_null(struct filter *filter, size_t index, uint32_t action)
{
    size_t offset = offsetof(struct seccomp_data, args) + index * sizeof(uint64_t);
    load(filter, offset);
    ret_if_ne(filter, 0, action);
    load(filter, offset + sizeof(uint32_t));
    ret_if_ne(filter, 0, action);
}

/* In a network namespace, the supervisor needs its copies only for a connect that it must make. */
static bool supervisor_makes_ip_sockets(const struct launch_options *options)
{
    return !options->namespaces || options->has_relay || !landlock_scopes_unix_sockets(options);
}

static void restrict_sockets(struct filter *filter, const struct launch_options *options,
                             bool has_listener)
{
    uint32_t supervised = has_listener ? SECCOMP_RET_USER_NOTIF : RET_ERRNO(EACCES);
    bool is_supervised = has_listener ? supervisor_makes_ip_sockets(options) : !options->namespaces;
    uint32_t inet = is_supervised ? supervised : SECCOMP_RET_ALLOW;

    size_t block = begin_if(filter, __NR_socket);
    load_arg(filter, 0);
    ret_if_eq(filter, AF_UNIX,
              landlock_scopes_unix_sockets(options) ? SECCOMP_RET_ALLOW : supervised);
    ret_if_eq(filter, AF_INET, inet);
    ret_if_eq(filter, AF_INET6, inet);
    ret_if_ne(filter, AF_NETLINK, RET_ERRNO(EACCES));
    load_arg(filter, 2);
    ret_if_eq(filter, NETLINK_ROUTE, SECCOMP_RET_ALLOW);
    end_if(filter, block, RET_ERRNO(EACCES));

    block = begin_if(filter, __NR_socketpair);
    load_arg(filter, 0);
    ret_if_ne(filter, AF_UNIX, RET_ERRNO(EACCES));
    load_arg(filter, 1);
    mask(filter, SOCK_TYPE_MASK);
    ret_if_eq(filter, SOCK_STREAM, SECCOMP_RET_ALLOW);
    ret_if_eq(filter, SOCK_SEQPACKET, SECCOMP_RET_ALLOW);
    /* Either end of a datagram pair can send to any address. */
    end_if(filter, block,
           landlock_scopes_unix_sockets(options) ? SECCOMP_RET_ALLOW : RET_ERRNO(EACCES));
}

static void notify_if_address(struct filter *filter, uint32_t nr)
{
    size_t block = begin_if(filter, nr);
    ret_if_arg_not_null(filter, 4, SECCOMP_RET_USER_NOTIF);
    end_if(filter, block, SECCOMP_RET_ALLOW);
}

/* Options at the IP level could reroute a packet or change its TTL, and a socketpair has none, so
 * they seem to succeed (errno 0) and do nothing. On failure, programs would give up. */
static void restrict_socket_options(struct filter *filter, const struct launch_options *options)
{
    size_t block = begin_if(filter, __NR_setsockopt);
    load_arg(filter, 1);
    ret_if_eq(filter, SOL_SOCKET, SECCOMP_RET_ALLOW);
    ret_if_eq(filter, SOL_NETLINK, SECCOMP_RET_ALLOW);
    if (options->can_listen) {
        size_t level = begin_if(filter, IPPROTO_TCP);
        load_arg(filter, 2);
        /* This defers the handshake until the first send, long after the connect was checked. */
        ret_if_eq(filter, TCP_FASTOPEN_CONNECT, RET_ERRNO(ENOPROTOOPT));
        /* An upper layer, such as SMC, can replace the socket with one of another family. */
        ret_if_eq(filter, TCP_ULP, RET_ERRNO(ENOENT));
        end_if(filter, level, SECCOMP_RET_ALLOW);

        level = begin_if(filter, IPPROTO_IPV6);
        load_arg(filter, 2);
        ret_if_eq(filter, IPV6_V6ONLY, SECCOMP_RET_USER_NOTIF);
        end_if(filter, level, RET_ERRNO(0));
    }
    end_if(filter, block, RET_ERRNO(0));
}

static void notify_supervisor(struct filter *filter, const struct launch_options *options)
{
    ret_if_eq(filter, __NR_connect, SECCOMP_RET_USER_NOTIF);
    ret_if_eq(filter, __NR_bind, SECCOMP_RET_USER_NOTIF);
    ret_if_eq(filter, __NR_sendmsg, SECCOMP_RET_USER_NOTIF);
    ret_if_eq(filter, __NR_sendmmsg, SECCOMP_RET_USER_NOTIF);
    notify_if_address(filter, __NR_sendto);
    if (supervisor_makes_ip_sockets(options)) {
        ret_if_eq(filter, __NR_listen, SECCOMP_RET_USER_NOTIF);
    }
    if (options->namespaces) {
        return;
    }
    restrict_socket_options(filter, options);

    /* For a socketpair that stands in for UDP: see supervisor/dns.c. */
    ret_if_eq(filter, __NR_getsockname, SECCOMP_RET_USER_NOTIF);
    notify_if_address(filter, __NR_recvfrom);
    size_t block = begin_if(filter, __NR_recvmsg);
    load_arg(filter, 3);
    ret_if_eq(filter, UNSUPERVISED_RECVMSG, SECCOMP_RET_ALLOW);
    end_if(filter, block, SECCOMP_RET_USER_NOTIF);
}

static void deny_bypasses(struct filter *filter)
{
    /* io_uring makes sockets without a system call. libuv probes it, and falls back on ENOSYS. */
    ret_if_eq(filter, __NR_io_uring_setup, RET_ERRNO(ENOSYS));
    ret_if_eq(filter, __NR_io_uring_enter, RET_ERRNO(ENOSYS));
    ret_if_eq(filter, __NR_io_uring_register, RET_ERRNO(ENOSYS));
    /* request_key can make the kernel do a DNS lookup from outside the sandbox. */
    ret_if_eq(filter, __NR_request_key, RET_ERRNO(ENOSYS));

    /* Injecting terminal input would run commands in the user's shell. */
    size_t block = begin_if(filter, __NR_ioctl);
    load_arg(filter, 1);
    ret_if_eq(filter, TIOCSTI, RET_ERRNO(EPERM));
    ret_if_eq(filter, TIOCLINUX, RET_ERRNO(EPERM));
    end_if(filter, block, SECCOMP_RET_ALLOW);

    /* The command's own listener would take precedence over ours, and could answer CONTINUE. */
    block = begin_if(filter, __NR_seccomp);
    load_arg(filter, 1);
    ret_if(filter, BPF_JMP | BPF_JSET | BPF_K, SECCOMP_FILTER_FLAG_NEW_LISTENER, RET_ERRNO(EBUSY));
    end_if(filter, block, SECCOMP_RET_ALLOW);
}

static void protect_other_processes(struct filter *filter, const struct launch_options *options)
{
    /* Setting a low RLIMIT_CPU on another process kills it. */
    size_t block = begin_if(filter, __NR_prlimit64);
    load_arg(filter, 0);
    ret_if_eq(filter, 0, SECCOMP_RET_ALLOW);
    ret_if_arg_not_null(filter, 2, RET_ERRNO(EPERM));
    end_if(filter, block, SECCOMP_RET_ALLOW);

    if (options->shares_terminal && !landlock_scopes_signals(options)) {
        /* kill(0) signals the process group, which includes Stella even across PID namespaces. */
        block = begin_if(filter, __NR_kill);
        load_arg(filter, 0);
        ret_if_eq(filter, 0, RET_ERRNO(EPERM));
        end_if(filter, block, SECCOMP_RET_ALLOW);
    }
    if (!options->namespaces && options->landlock_abi == 0) {
        /* Nothing else stops the command from using the network through another process. */
        ret_if_eq(filter, __NR_ptrace, RET_ERRNO(EPERM));
        ret_if_eq(filter, __NR_process_vm_readv, RET_ERRNO(EPERM));
        ret_if_eq(filter, __NR_process_vm_writev, RET_ERRNO(EPERM));
        ret_if_eq(filter, __NR_pidfd_getfd, RET_ERRNO(EPERM));
    }
}

static void deny_clone_newuser(struct filter *filter, uint32_t nr)
{
    size_t block = begin_if(filter, nr);
    load_arg(filter, 0);
    ret_if(filter, BPF_JMP | BPF_JSET | BPF_K, CLONE_NEWUSER, RET_ERRNO(EPERM));
    end_if(filter, block, SECCOMP_RET_ALLOW);
}

/* A mount point is safe from removal only in mount namespaces that have the mount. With its own
 * user namespace, the command could leave the mounts behind and remove a control file. */
static void deny_user_namespaces(struct filter *filter)
{
    deny_clone_newuser(filter, __NR_unshare);
    deny_clone_newuser(filter, __NR_clone);
    /* clone3's flags are in memory, which a filter cannot read. C libraries fall back on clone. */
    ret_if_eq(filter, __NR_clone3, RET_ERRNO(ENOSYS));
}

static void deny_truncating_open(struct filter *filter, uint32_t nr, size_t flags_index)
{
    size_t block = begin_if(filter, nr);
    load_arg(filter, flags_index);
    mask(filter, O_TRUNC | O_WRONLY | O_RDWR);
    ret_if_eq(filter, O_TRUNC, RET_ERRNO(EACCES));
    ret_if_eq(filter, O_TRUNC | O_WRONLY | O_RDWR, RET_ERRNO(EACCES));
    end_if(filter, block, SECCOMP_RET_ALLOW);
}

/* Before ABI 3, Landlock checks only opens for writing, so deny the other ways to truncate. */
static void deny_unchecked_truncation(struct filter *filter)
{
    ret_if_eq(filter, __NR_truncate, RET_ERRNO(EACCES));
    ret_if_eq(filter, __NR_openat2, RET_ERRNO(ENOSYS));
    deny_truncating_open(filter, __NR_openat, 2);
#ifdef __NR_open
    deny_truncating_open(filter, __NR_open, 1);
#endif
}

static long build_and_install(const struct launch_options *options, unsigned flags)
{
    struct filter filter = {.length = 0};
    bool has_listener = flags & SECCOMP_FILTER_FLAG_NEW_LISTENER;

    load(&filter, offsetof(struct seccomp_data, arch));
    ret_if_ne(&filter, NATIVE_AUDIT_ARCH, SECCOMP_RET_KILL_PROCESS);
    load(&filter, offsetof(struct seccomp_data, nr));
    /* x32 has the same AUDIT_ARCH as x86-64, and sets this bit in its system call numbers. */
    ret_if(&filter, BPF_JMP | BPF_JGE | BPF_K, __X32_SYSCALL_BIT, RET_ERRNO(ENOSYS));
    if (options->deny_network) {
        restrict_sockets(&filter, options, has_listener);
    }
    if (has_listener) {
        notify_supervisor(&filter, options);
    }
    deny_bypasses(&filter);
    protect_other_processes(&filter, options);
    if (options->namespaces) {
        deny_user_namespaces(&filter);
    }
    if (!options->namespaces && options->landlock_abi > 0 && !landlock_handles_truncate(options)) {
        deny_unchecked_truncation(&filter);
    }
    ret(&filter, SECCOMP_RET_ALLOW);

    /* SPEC_ALLOW: Linux before 5.16 would otherwise turn on a slow Spectre mitigation. gVisor
     * rejects the flag. */
    struct sock_fprog program = {.len = filter.length, .filter = filter.code};
    long result = syscall(__NR_seccomp, SECCOMP_SET_MODE_FILTER,
                          flags | SECCOMP_FILTER_FLAG_SPEC_ALLOW, &program);
    if (result < 0 && errno == EINVAL) {
        result = syscall(__NR_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
    }
    return result;
}

int install_seccomp_filter(const struct launch_options *options)
{
    const char *step = "install the seccomp filter";
    errno = ENOSYS;
    must(NATIVE_AUDIT_ARCH != 0 ? 0 : -1, step);
    if (!options->record_denials) {
        must(build_and_install(options, 0), step);
        return -1;
    }
    /* WAIT_KILLABLE_RECV (Linux 5.19) and SYNC_WAKE_UP (6.6) are optional: they only make the wait
     * for a response steadier and shorter. */
    long notify_fd = build_and_install(options, SECCOMP_FILTER_FLAG_NEW_LISTENER |
                                                    SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
    if (notify_fd < 0 && errno == EINVAL) {
        notify_fd = build_and_install(options, SECCOMP_FILTER_FLAG_NEW_LISTENER);
    }
    must(notify_fd, "listen for denials");
    syscall(__NR_ioctl, notify_fd, SECCOMP_IOCTL_NOTIF_SET_FLAGS,
            SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP);
    return (int)notify_fd;
}
