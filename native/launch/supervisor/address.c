/* Socket addresses, and the one spelling of each that the supervisor checks and uses. */
#include <string.h>

#include "supervisor.h"

#define V4_IN_V6_OFFSET 12

socklen_t size_of(const union address *address)
{
    switch (address->any.sa_family) {
    case AF_INET:
        return sizeof address->v4;
    case AF_INET6:
        return sizeof address->v6;
    default:
        return sizeof address->un;
    }
}

const void *host_of(const union address *address, size_t *size)
{
    bool is_v4 = address->any.sa_family == AF_INET;
    *size = is_v4 ? sizeof address->v4.sin_addr : sizeof address->v6.sin6_addr;
    return is_v4 ? (const void *)&address->v4.sin_addr : &address->v6.sin6_addr;
}

/* Both families keep the port at the same offset. */
unsigned port_of(const union address *address)
{
    return ntohs(address->v4.sin_port);
}

union address loopback_of(int family, unsigned port)
{
    union address address = {.storage = {0}};
    address.any.sa_family = (sa_family_t)family;
    address.v4.sin_port = htons((uint16_t)port);
    if (family == AF_INET) {
        address.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    } else {
        address.v6.sin6_addr = in6addr_loopback;
    }
    return address;
}

bool is_wildcard(const union address *address)
{
    return address->any.sa_family == AF_INET ? address->v4.sin_addr.s_addr == INADDR_ANY
                                             : IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
}

bool is_loopback(const union address *address)
{
    return address->any.sa_family == AF_INET
               ? ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET
               : IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

union address destination_of(const union address *address)
{
    const struct in6_addr *v6 = &address->v6.sin6_addr;
    bool is_mapped = address->any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(v6);
    int family = is_mapped ? AF_INET : address->any.sa_family;
    union address loopback = loopback_of(family, port_of(address)), plain = loopback;
    if (is_mapped) {
        memcpy(&plain.v4.sin_addr, v6->s6_addr + V4_IN_V6_OFFSET, sizeof plain.v4.sin_addr);
    } else if (family == AF_INET) {
        plain.v4.sin_addr = address->v4.sin_addr;
    } else {
        plain.v6.sin6_addr = *v6;
    }
    return is_wildcard(&plain) ? loopback : plain;
}

union address in_family(const union address *address, int family)
{
    if (address->any.sa_family != AF_INET || family != AF_INET6) {
        return *address;
    }
    union address mapped = loopback_of(AF_INET6, port_of(address));
    uint8_t *bytes = mapped.v6.sin6_addr.s6_addr + V4_IN_V6_OFFSET;
    bytes[-2] = bytes[-1] = 0xff;
    memcpy(bytes, &address->v4.sin_addr, sizeof address->v4.sin_addr);
    return mapped;
}

union address local_address(int fd)
{
    union address address = {.storage = {0}};
    getsockname(fd, &address.any, &(socklen_t){sizeof address});
    return address;
}
