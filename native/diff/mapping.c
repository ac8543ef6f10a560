/*
 * Mapping a file is several times faster than copying it, but touching a page that is no longer in
 * the file raises SIGBUS. While any mapping is open, a handler answers that by putting zeros in
 * its place. The work runs on to its end, and the caller throws the answer away.
 */
#include "mapping.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>

/* Two for each diff that runs at once. Further files are copied. */
#define MOST_MAPPINGS 64

struct mapping {
    char *_Atomic start; /* NULL while the entry is free */
    atomic_size_t size;
    atomic_bool is_lost;
};

static struct mapping mappings[MOST_MAPPINGS];

/* The lock covers opening and closing. The handler takes no lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static size_t open_count;
static struct sigaction displaced;

static bool replace_with_zeros(const void *address)
{
    for (struct mapping *entry = mappings; entry < mappings + MOST_MAPPINGS; entry++) {
        char *start = entry->start;
        size_t size = entry->size;

        if (start && (uintptr_t)address - (uintptr_t)start < size && start == entry->start) {
            entry->is_lost = true;
            return mmap(start, size, PROT_READ, MAP_PRIVATE | MAP_ANON | MAP_FIXED, -1, 0) !=
                   MAP_FAILED;
        }
    }
    return false;
}

static void on_bus_error(int number, siginfo_t *info, void *context)
{
    int saved_errno = errno;
    bool was_ours = replace_with_zeros(info->si_addr);

    errno = saved_errno;
    if (was_ours) {
        return;
    }
    if (displaced.sa_handler == SIG_DFL || displaced.sa_handler == SIG_IGN) {
        sigaction(number, &displaced, NULL);
        raise(number);
    } else if (displaced.sa_flags & SA_SIGINFO) {
        displaced.sa_sigaction(number, info, context);
    } else {
        displaced.sa_handler(number);
    }
}

static bool is_handler_ours(void)
{
    struct sigaction current;

    return sigaction(SIGBUS, NULL, &current) == 0 && current.sa_sigaction == on_bus_error;
}

/* A handler that the host put over ours meanwhile is left alone, and then nothing is mapped. */
static bool hold_handler(void)
{
    struct sigaction ours = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK};

    sigemptyset(&ours.sa_mask);
    return is_handler_ours() || (open_count == 0 && sigaction(SIGBUS, &ours, &displaced) == 0);
}

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
    pthread_mutex_unlock(&lock);
}

/* Otherwise a child could be born with the lock held by a thread that it does not have. */
static void hold_lock_across_forks(void)
{
    pthread_atfork(take_lock, drop_lock, drop_lock);
}

static struct mapping *watch(char *start, size_t size)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct mapping *entry = NULL;

    pthread_once(&once, hold_lock_across_forks);
    take_lock();
    if (open_count < MOST_MAPPINGS && hold_handler()) {
        for (entry = mappings; entry->start;) {
            entry++;
        }
        entry->is_lost = false;
        entry->size = size;
        entry->start = start;
        open_count++;
    }
    drop_lock();
    return entry;
}

struct mapping *map_file(int fd, size_t size, struct text *text)
{
    sigset_t blocked;

    /* A fault in a thread that blocks the signal ends the process, handler or not. */
    if (pthread_sigmask(SIG_BLOCK, NULL, &blocked) != 0 || sigismember(&blocked, SIGBUS)) {
        return NULL;
    }
    char *start = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);

    if (start == MAP_FAILED) {
        return NULL;
    }
    struct mapping *entry = watch(start, size);

    if (entry) {
        *text = (struct text){start, size};
    } else {
        munmap(start, size);
    }
    return entry;
}

bool unmap_file(struct mapping *mapping)
{
    char *start = mapping->start;
    size_t size = mapping->size;
    bool was_whole = !mapping->is_lost;

    take_lock();
    mapping->start = NULL;
    if (--open_count == 0 && is_handler_ours()) {
        sigaction(SIGBUS, &displaced, NULL);
    }
    drop_lock();
    munmap(start, size);
    return was_whole;
}
