/*
 * Exact line counts and minimal patches. This is the whole interface of the core.
 *
 * Calls share no state that changes, so any number may run at once. An input may change during a
 * call, as a mapped file can: the answer is then worthless, but no stage trusts two reads of the
 * same byte to agree, so memory is never at risk.
 */
#ifndef STELLA_DIFF_H
#define STELLA_DIFF_H

#include <stdbool.h>
#include <stddef.h>

/* Offsets and line numbers are held in 32 bits. */
#define DIFF_MAX_BYTES ((size_t)1 << 31)

struct text {
    const char *data;
    size_t size;
};

enum diff_status {
    DIFF_OK,
    DIFF_NO_MEMORY,
    DIFF_STOPPED,    /* a callback asked for it */
    DIFF_TOO_LARGE,  /* see `culprit` */
    DIFF_UNREADABLE, /* see `culprit` and `os_error` */
    DIFF_UNSTABLE,   /* a buffer changed while its patch was written */
};

/* Small inputs never reach the later searches by themselves, so tests ask for them by name. */
enum diff_search {
    SEARCH_ANY, /* in a result: no search was needed */
    SEARCH_WU,
    SEARCH_ANCHORS, /* in a result: they left nothing to search */
    SEARCH_SPARSE,
    SEARCH_BAND,
    SEARCH_BAND_THREADED, /* also makes every other stage use its second thread */
};

struct diff_request {
    /* Makes room for a patch, or returns NULL to stop. Leave it unset to get counts only. */
    char *(*reserve)(void *context, size_t size);
    struct text header; /* goes before the first hunk */
    bool text_only;     /* give no patch if either side is binary */

    /* Optional. Runs on the calling thread several times a second, and returns false to stop.
       `done` is the share of a long search that is finished, or negative outside one. */
    bool (*keep_going)(void *context, double done);
    void *context;
    size_t max_bytes;

    /* For tests. Zero leaves each choice to the core. */
    const struct kernels *kernels;
    enum diff_search search;
    bool colliding_hash;
};

struct diff_result {
    size_t added, removed;
    bool same_bytes;
    bool is_binary;
    enum diff_search search;
    int culprit; /* 0 for the old side, 1 for the new */
    int os_error;
};

/* Call once, before anything else. `seed` is secret and random. */
#define DIFF_SEED_BYTES 80
void diff_start(const char *seed);

enum diff_status diff_texts(const struct diff_request *request, struct text old, struct text new,
                            struct diff_result *result);
enum diff_status diff_paths(const struct diff_request *request, const char *old, const char *new,
                            struct diff_result *result);

size_t diff_count_lines(struct text text);
bool diff_is_binary(struct text text);

/* The kernels that this CPU can run, the ones in use first, and NULL after the last. */
const struct kernels *diff_kernels(size_t rank);
const char *diff_kernels_name(const struct kernels *kernels);

#endif
