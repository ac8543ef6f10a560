/* The machine's own addresses, off the loopback. A program finds one through its host name, and
 * expects to reach its own servers there, so inet.c treats them as it does the loopback.
 *
 * A network namespace gets a local route to each. On the host's network the command's sockets are
 * tied to the loopback device, so an address on that stands in.
 *
 * Only Python is always in the host's network. It is asked when a call first names an address off
 * the loopback, and such calls wait for the answer. Others go on, since a signal can interrupt a
 * call that has not been received yet. */
#include <string.h>

#include "supervisor.h"

/* 127.0.1.1, which Debian gives the host name. A server on 127.0.0.1 alone is not reached there. */
#define LOOPBACK_ALIAS 0x7f000101

bool must_ask_for_addresses(const struct supervisor *supervisor, const struct call *call)
{
    union address destination = destination_of(&call->address);
    return !supervisor->machine.is_known && !is_loopback(&destination);
}

long ask_for_addresses(struct supervisor *supervisor, const struct call *call)
{
    struct machine *machine = &supervisor->machine;
    if (machine->waiting_count == 0) {
        send_report(CHANNEL_FD, &(struct report){.kind = REPORT_ADDRESSES});
    }
    machine->waiting[machine->waiting_count++] = call->notif;
    return RESULT_LATER;
}

void answer_addresses(struct supervisor *supervisor, const struct answer *answer)
{
    struct machine *machine = &supervisor->machine;
    machine->is_known = true;
    for (int index = 0; index < answer->number && index < MAX_MACHINE_ADDRESSES; index++) {
        union address given = {.v6.sin6_family = AF_INET6};
        size_t size = sizeof given.v6.sin6_addr;
        memcpy(&given.v6.sin6_addr, answer->message + (size_t)index * size, size);
        union address address = destination_of(&given);
        if (!supervisor->options->namespaces || add_local_route(&address) == 0) {
            machine->addresses[machine->address_count++] = address;
        }
    }
}

bool is_machine_address(const struct supervisor *supervisor, const union address *destination)
{
    size_t size;
    const void *host = host_of(destination, &size);
    for (int index = 0; index < supervisor->machine.address_count; index++) {
        const union address *own = &supervisor->machine.addresses[index];
        if (own->any.sa_family == destination->any.sa_family &&
            memcmp(host_of(own, &size), host, size) == 0) {
            return true;
        }
    }
    return false;
}

union address loopback_alias(const union address *destination)
{
    union address alias = loopback_of(destination->any.sa_family, port_of(destination));
    if (alias.any.sa_family == AF_INET) {
        alias.v4.sin_addr.s_addr = htonl(LOOPBACK_ALIAS);
    }
    return alias;
}
