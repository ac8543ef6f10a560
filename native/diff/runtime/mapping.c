/* Mapping a file is several times faster than copying it, but touching a page that is no longer in
   the file raises SIGBUS. While any mapping is open, a handler replaces the faulting mapping with
   zero pages. The diff then runs to its end, and the caller discards the result. */
#include "mapping.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>

/* Two for each diff that runs at once. Further files are copied. */
#define MAX_MAPPINGS 64

struct mapping {
    char *_Atomic start; /* NULL while the entry is free */
    atomic_size_t size;
    atomic_bool was_truncated;
};

static struct mapping mappings[MAX_MAPPINGS];

/* The lock covers opening and closing. The handler takes no lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static size_t open_count;
static struct sigaction old_action;

static bool replace_with_zeros(const void *address)
{
    for (struct mapping *entry = mappings; entry < mappings + MAX_MAPPINGS; entry++) {
        char *start = entry->start;
        size_t size = entry->size;

        if (start && (uintptr_t)address - (uintptr_t)start < size && start == entry->start) {
            entry->was_truncated = true;
            return mmap(start, size, PROT_READ, MAP_PRIVATE | MAP_ANON | MAP_FIXED, -1, 0) !=
                   MAP_FAILED;
        }
    }
    return false;
}

static void on_sigbus(int number, siginfo_t *info, void *context)
{
    int saved_errno = errno;
    bool was_ours = replace_with_zeros(info->si_addr);

    errno = saved_errno;
    if (was_ours) {
        return;
    }
    if (old_action.sa_handler == SIG_DFL || old_action.sa_handler == SIG_IGN) {
        sigaction(number, &old_action, NULL);
        raise(number);
    } else if (old_action.sa_flags & SA_SIGINFO) {
        old_action.sa_sigaction(number, info, context);
    } else {
        old_action.sa_handler(number);
    }
}

static bool is_handler_ours(void)
{
    struct sigaction current;

    return sigaction(SIGBUS, NULL, &current) == 0 && current.sa_sigaction == on_sigbus;
}

/* If the program has since installed its own handler, that stays, and nothing is mapped. */
static bool install_handler(void)
{
    struct sigaction ours = {.sa_sigaction = on_sigbus, .sa_flags = SA_SIGINFO | SA_ONSTACK};

    sigemptyset(&ours.sa_mask);
    return is_handler_ours() || (open_count == 0 && sigaction(SIGBUS, &ours, &old_action) == 0);
}

static void lock_mappings(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_mappings(void)
{
    pthread_mutex_unlock(&lock);
}

/* Otherwise a forked child could inherit the lock from a thread that it does not have. */
static void register_atfork(void)
{
    pthread_atfork(lock_mappings, unlock_mappings, unlock_mappings);
}

static struct mapping *register_mapping(char *start, size_t size)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct mapping *entry = NULL;

    pthread_once(&once, register_atfork);
    lock_mappings();
    if (open_count < MAX_MAPPINGS && install_handler()) {
        for (entry = mappings; entry->start;) {
            entry++;
        }
        entry->was_truncated = false;
        entry->size = size;
        entry->start = start;
        open_count++;
    }
    unlock_mappings();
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
    struct mapping *entry = register_mapping(start, size);

    if (entry) {
        *text = (struct text){start, size};
    } else {
        munmap(start, size);
    }
    return entry;
}

bool mapping_is_intact(const struct mapping *mapping)
{
    return !mapping->was_truncated;
}

void unmap_file(struct mapping *mapping)
{
    char *start = mapping->start;
    size_t size = mapping->size;

    lock_mappings();
    mapping->start = NULL;
    if (--open_count == 0 && is_handler_ours()) {
        sigaction(SIGBUS, &old_action, NULL);
    }
    unlock_mappings();
    munmap(start, size);
}
