/* The kernel interfaces that the launcher uses, under the kernel's names.
 *
 * <linux/...> is never included: it may be older than the running kernel, and with musl it may not
 * be installed. The libc headers that may define any of this come first, so the guards see them. */
#pragma once
#include <fcntl.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#if !defined(__NR_statx) && defined(__x86_64__)
#define __NR_statx 332
#elif !defined(__NR_statx) && defined(__aarch64__)
#define __NR_statx 291
#endif
/* System calls since Linux 5.1 have the same number on x86-64 and arm64. */
#ifndef __NR_io_uring_setup
#define __NR_io_uring_setup 425
#define __NR_io_uring_enter 426
#define __NR_io_uring_register 427
#endif
#ifndef __NR_open_tree
#define __NR_open_tree 428
#define __NR_move_mount 429
#define __NR_fsconfig 431
#define __NR_fspick 433
#endif
#ifndef __NR_clone3
#define __NR_clone3 435
#endif
#ifndef __NR_close_range
#define __NR_close_range 436
#endif
#ifndef __NR_openat2
#define __NR_openat2 437
#endif
#ifndef RESOLVE_NO_SYMLINKS
#define RESOLVE_NO_SYMLINKS 0x04
struct open_how {
    uint64_t flags;
    uint64_t mode;
    uint64_t resolve;
};
#endif
#ifndef __NR_pidfd_getfd
#define __NR_pidfd_getfd 438
#endif
#ifndef __NR_mount_setattr
#define __NR_mount_setattr 442
#endif
#ifndef __NR_landlock_create_ruleset
#define __NR_landlock_create_ruleset 444
#define __NR_landlock_add_rule 445
#define __NR_landlock_restrict_self 446
#endif

/* <linux/fcntl.h> and <linux/memfd.h> */
#ifndef AT_RECURSIVE
#define AT_RECURSIVE 0x8000
#endif
#ifndef MFD_CLOEXEC
#define MFD_CLOEXEC 0x0001U
#define MFD_ALLOW_SEALING 0x0002U
#endif

/* <linux/mount.h> */
#ifndef FSPICK_CLOEXEC
#define FSPICK_CLOEXEC 0x00000001
#define FSCONFIG_CMD_RECONFIGURE 7
#endif
#ifndef OPEN_TREE_CLONE
#define OPEN_TREE_CLONE 1
#define OPEN_TREE_CLOEXEC O_CLOEXEC
#define MOVE_MOUNT_F_EMPTY_PATH 0x00000004
#define MOUNT_ATTR_RDONLY 0x00000001
#define MOUNT_ATTR_NODEV 0x00000004
#endif
#ifndef MOUNT_ATTR_IDMAP /* comes with the struct, in both the kernel and glibc */
struct mount_attr {
    uint64_t attr_set, attr_clr, propagation, userns_fd;
};
#endif

/* <linux/stat.h> */
#ifndef STATX_ATTR_MOUNT_ROOT
#define STATX_ATTR_MOUNT_ROOT 0x00002000
#endif
#ifndef STATX_MNT_ID
#define STATX_MNT_ID 0x00001000U
#endif
#ifndef STATX_TYPE
struct statx {
    uint32_t stx_mask, stx_blksize;
    uint64_t stx_attributes, unused[30];
};
#endif

/* <linux/seccomp.h> */
#ifndef SECCOMP_RET_USER_NOTIF
#define SECCOMP_SET_MODE_FILTER 1
#define SECCOMP_FILTER_FLAG_SPEC_ALLOW (1U << 2)
#define SECCOMP_FILTER_FLAG_NEW_LISTENER (1U << 3)
#define SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV (1U << 5)
#define SECCOMP_RET_KILL_PROCESS 0x80000000U
#define SECCOMP_RET_ERRNO 0x00050000U
#define SECCOMP_RET_USER_NOTIF 0x7fc00000U
#define SECCOMP_RET_ALLOW 0x7fff0000U
#define SECCOMP_USER_NOTIF_FLAG_CONTINUE (1U << 0)
#define SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP (1U << 0)
#define SECCOMP_ADDFD_FLAG_SEND (1U << 1)
#define SECCOMP_IOCTL_NOTIF_RECV _IOWR('!', 0, struct seccomp_notif)
#define SECCOMP_IOCTL_NOTIF_SEND _IOWR('!', 1, struct seccomp_notif_resp)
#define SECCOMP_IOCTL_NOTIF_ID_VALID _IOW('!', 2, uint64_t)
#define SECCOMP_IOCTL_NOTIF_ADDFD _IOW('!', 3, struct seccomp_notif_addfd)
#define SECCOMP_IOCTL_NOTIF_SET_FLAGS _IOW('!', 4, uint64_t)
struct seccomp_data {
    int32_t nr;
    uint32_t arch;
    uint64_t instruction_pointer, args[6];
};
struct seccomp_notif {
    uint64_t id;
    uint32_t pid, flags;
    struct seccomp_data data;
};
struct seccomp_notif_resp {
    uint64_t id;
    int64_t val;
    int32_t error;
    uint32_t flags;
};
struct seccomp_notif_addfd {
    uint64_t id;
    uint32_t flags, srcfd, newfd, newfd_flags;
};
#endif

/* <linux/filter.h> and <linux/bpf_common.h> */
#ifndef BPF_STMT
#define BPF_LD 0x00
#define BPF_ALU 0x04
#define BPF_JMP 0x05
#define BPF_RET 0x06
#define BPF_W 0x00
#define BPF_ABS 0x20
#define BPF_K 0x00
#define BPF_AND 0x50
#define BPF_JEQ 0x10
#define BPF_JGE 0x30
#define BPF_JSET 0x40
struct sock_filter {
    uint16_t code;
    uint8_t jt, jf;
    uint32_t k;
};
struct sock_fprog {
    unsigned short len;
    struct sock_filter *filter;
};
#endif

/* <linux/landlock.h> */
#ifndef LANDLOCK_CREATE_RULESET_VERSION
#define LANDLOCK_CREATE_RULESET_VERSION (1U << 0)
#define LANDLOCK_RULE_PATH_BENEATH 1
#define LANDLOCK_ACCESS_FS_WRITE_FILE (1 << 1)
#define LANDLOCK_ACCESS_FS_READ_FILE (1 << 2)
#define LANDLOCK_ACCESS_FS_REMOVE_DIR (1 << 4)
#define LANDLOCK_ACCESS_FS_REMOVE_FILE (1 << 5)
#define LANDLOCK_ACCESS_FS_MAKE_CHAR (1 << 6)
#define LANDLOCK_ACCESS_FS_MAKE_DIR (1 << 7)
#define LANDLOCK_ACCESS_FS_MAKE_REG (1 << 8)
#define LANDLOCK_ACCESS_FS_MAKE_SOCK (1 << 9)
#define LANDLOCK_ACCESS_FS_MAKE_FIFO (1 << 10)
#define LANDLOCK_ACCESS_FS_MAKE_BLOCK (1 << 11)
#define LANDLOCK_ACCESS_FS_MAKE_SYM (1 << 12)
#define LANDLOCK_ACCESS_FS_REFER (1 << 13)
#define LANDLOCK_ACCESS_FS_TRUNCATE (1 << 14)
#define LANDLOCK_ACCESS_FS_IOCTL_DEV (1 << 15)
#define LANDLOCK_ACCESS_FS_RESOLVE_UNIX (1 << 16)
#define LANDLOCK_ACCESS_NET_BIND_TCP (1 << 0)
#define LANDLOCK_ACCESS_NET_CONNECT_TCP (1 << 1)
#define LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET (1 << 0)
#define LANDLOCK_SCOPE_SIGNAL (1 << 1)
struct landlock_ruleset_attr {
    uint64_t handled_access_fs, handled_access_net, scoped;
};
struct __attribute__((packed)) landlock_path_beneath_attr {
    uint64_t allowed_access;
    int32_t parent_fd;
};
#endif

#ifndef SOL_NETLINK
#define SOL_NETLINK 270
#endif
#ifndef SO_COOKIE
#define SO_COOKIE 57
#endif

/* No libc header brings these in. */
#define AUDIT_ARCH_X86_64 0xc000003eU
#define AUDIT_ARCH_AARCH64 0xc00000b7U
#define _LINUX_CAPABILITY_VERSION_3 0x20080522
#define FUTEX_WAIT 0
#define FUTEX_WAKE 1
#define FUTEX_WAITERS 0x80000000U
#define FUTEX_TID_MASK 0x3fffffff
#define NETLINK_ROUTE 0
#define SOCK_TYPE_MASK 0xf
#define TMPFS_MAGIC 0x01021994
struct __user_cap_header_struct {
    uint32_t version;
    int pid;
};
struct __user_cap_data_struct {
    uint32_t effective, permitted, inheritable;
};
struct robust_list {
    struct robust_list *next;
};

struct robust_list_head {
    struct robust_list list;
    long futex_offset;
    struct robust_list *list_op_pending;
};

struct linux_dirent64 {
    uint64_t d_ino, d_off;
    unsigned short d_reclen;
    unsigned char d_type;
    char d_name[];
};

#ifndef __X32_SYSCALL_BIT
#define __X32_SYSCALL_BIT 0x40000000
#endif
