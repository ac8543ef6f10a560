/* A Python that was built against an old C library, as conda's is, has no os.memfd_create. */
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "launch.h"

enum {
    CLOSE_ON_EXEC = 1,
    ALLOW_SEALING = 2,
    ADD_SEALS = 1033,
    /* No more seals, no shrinking, no growing and no writing. */
    EVERY_SEAL = 1 | 2 | 4 | 8,
};

int launch_new_file(void)
{
    return (int)syscall(SYS_memfd_create, "script", CLOSE_ON_EXEC | ALLOW_SEALING);
}

int launch_seal(int fd)
{
    return fcntl(fd, ADD_SEALS, EVERY_SEAL);
}
