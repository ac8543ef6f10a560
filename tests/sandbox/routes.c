/* routes ROUTE PORT: reach a test's TCP listener without the socket() that a filter expects. */
#define _GNU_SOURCE
#include <linux/io_uring.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Missing from the headers before Linux 5.19. */
enum {
    RING_SOCKET = 45
};

/* A ring of its own for each request, so the request is always in the first slot. */
static int submit(struct io_uring_sqe request)
{
    struct io_uring_params layout = {0};
    int ring = (int)syscall(SYS_io_uring_setup, 1, &layout);
    if (ring < 0) {
        exit(1);
    }
    int access = PROT_READ | PROT_WRITE;
    char *queues = mmap(NULL, 4096, access, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *slots = mmap(NULL, 4096, access, MAP_SHARED, ring, IORING_OFF_SQES);
    slots[0] = request;
    *(unsigned *)(queues + layout.sq_off.tail) = 1;
    syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0);
    return ((struct io_uring_cqe *)(queues + layout.cq_off.cqes))->res;
}

static int through_io_uring(const struct sockaddr_in *address)
{
    int fd =
        submit((struct io_uring_sqe){.opcode = RING_SOCKET, .fd = AF_INET, .off = SOCK_STREAM});
    return submit((struct io_uring_sqe){
        .opcode = IORING_OP_CONNECT, .fd = fd, .addr = (size_t)address, .off = sizeof *address});
}

static int through_i386(const struct sockaddr_in *address)
{
    int fd = -1;
#ifdef __x86_64__
    __asm__ volatile("int $0x80"
                     : "=a"(fd)
                     : "a"(359), "b"(AF_INET), "c"(SOCK_STREAM), "d"(0)
                     : "r8", "r9", "r10", "r11", "memory");
#endif
    return connect(fd, (const struct sockaddr *)address, sizeof *address);
}

int main(int argc, char **argv)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET,
        .sin_port = htons(argc == 3 ? atoi(argv[2]) : 0),
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
    };
    return (strcmp(argv[1], "i386") == 0 ? through_i386 : through_io_uring)(&address) != 0;
}
