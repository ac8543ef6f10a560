/* The netlink interfaces that the supervisor uses, under the kernel's names: see linux_compat.h. */
#pragma once
#include <stdint.h>

/* <linux/netlink.h> */
#define NETLINK_SOCK_DIAG 4
#define NLMSG_ERROR 2
#define NLM_F_REQUEST 0x01
#define NLM_F_ACK 0x04
#define NLM_F_CREATE 0x400
struct nlmsghdr {
    uint32_t nlmsg_len;
    uint16_t nlmsg_type, nlmsg_flags;
    uint32_t nlmsg_seq, nlmsg_pid;
};
struct nlattr {
    uint16_t nla_len, nla_type;
};

/* <linux/rtnetlink.h> */
#define RTM_NEWROUTE 24
#define RTN_LOCAL 2
#define RT_SCOPE_HOST 254
#define RT_TABLE_LOCAL 255
#define RTA_DST 1
#define RTA_OIF 4
struct rtmsg {
    uint8_t rtm_family, rtm_dst_len, rtm_src_len, rtm_tos;
    uint8_t rtm_table, rtm_protocol, rtm_scope, rtm_type;
    uint32_t rtm_flags;
};

/* <linux/sock_diag.h> and <linux/inet_diag.h> */
#define SOCK_DIAG_BY_FAMILY 20
#define INET_DIAG_NOCOOKIE (~0U)
struct inet_diag_sockid {
    uint16_t idiag_sport, idiag_dport;
    uint32_t idiag_src[4], idiag_dst[4];
    uint32_t idiag_if, idiag_cookie[2];
};
struct inet_diag_req_v2 {
    uint8_t sdiag_family, sdiag_protocol, idiag_ext, pad;
    uint32_t idiag_states;
    struct inet_diag_sockid id;
};
struct inet_diag_msg {
    uint8_t idiag_family, idiag_state, idiag_timer, idiag_retrans;
    struct inet_diag_sockid id;
    uint32_t idiag_expires, idiag_rqueue, idiag_wqueue, idiag_uid, idiag_inode;
};

/* <linux/unix_diag.h> */
#define UDIAG_SHOW_VFS 0x02
#define UNIX_DIAG_VFS 1
struct unix_diag_req {
    uint8_t sdiag_family, sdiag_protocol;
    uint16_t pad;
    uint32_t udiag_states, udiag_ino, udiag_show, udiag_cookie[2];
};
struct unix_diag_msg {
    uint8_t udiag_family, udiag_type, udiag_state, pad;
    uint32_t udiag_ino, udiag_cookie[2];
};
struct unix_diag_vfs {
    uint32_t udiag_vfs_ino, udiag_vfs_dev;
};

/* The kernel's own: <net/flow.h> and <linux/kdev_t.h>. */
#define LOOPBACK_IFINDEX 1
#define MINORBITS 20
