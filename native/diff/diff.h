/*
 * The public interface of the diff core: exact line counts and minimal patches.
 *
 * Any number of calls may run at once. An input may change during a call, as a mapped file can. The
 * result is then meaningless, but memory-safe: no stage assumes that two reads of a byte agree.
 */
#ifndef STELLA_DIFF_H
#define STELLA_DIFF_H

#include <stdbool.h>
#include <stddef.h>

/* Offsets and line numbers are held in 32 bits. */
#define DIFF_MAX_BYTES ((size_t)1 << 31)

/* What diff and git give by default. */
#define DIFF_CONTEXT_LINES 3

struct text {
    const char *data;
    size_t size;
};

enum diff_status {
    DIFF_OK,
    DIFF_NO_MEMORY,
    DIFF_CANCELLED,     /* by a callback */
    DIFF_TOO_LARGE,     /* see `failed_side` */
    DIFF_IO_ERROR,      /* see `failed_side` and `os_error` */
    DIFF_INPUT_CHANGED, /* a buffer changed while its patch was written, or a file between pieces */
};

/* The second follows the name of the input. */
#define DIFF_NO_MEMORY_MESSAGE                                                                     \
    "there is not enough memory for this diff; free some or split the input"
#define DIFF_TOO_LARGE_MESSAGE "is over the 2 GiB limit for a diff; split it"

/* The LCS algorithms. Small inputs never reach the later ones, so a test can force each. */
enum diff_search {
    SEARCH_ANY, /* in a result: trimming was enough */
    SEARCH_WU,
    SEARCH_ANCHORS, /* in a result: the anchors left nothing to search */
    SEARCH_HUNT_SZYMANSKI,
    SEARCH_BIT_PARALLEL,
    SEARCH_THREADED, /* bit-parallel on two threads; if forced, every other stage uses two */
};

struct diff_request {
    /* Allocates the patch, or returns NULL to cancel. Leave it unset to get counts only. */
    char *(*alloc_patch)(void *context, size_t size);
    /* Optional, for `diff_paths`. If the files allow it, a large patch is not held whole: a small
       buffer is allocated, and this takes its first `size` bytes whenever it is full, and at the
       end. Returns false to cancel. */
    bool (*take_piece)(void *context, size_t size);
    struct text header; /* goes before the first hunk */
    size_t context_lines;
    bool text_only;  /* give no patch if either side is binary */
    bool bytes_only; /* find only `same_bytes` */

    /* Optional. Called on the calling thread several times a second; returns false to cancel.
       `progress` is the finished fraction of a long search and never falls, or is negative
       outside one. */
    bool (*on_progress)(void *context, double progress);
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
    bool is_in_pieces; /* whether `take_piece` was called */
    enum diff_search search;
    int failed_side; /* 0 for the old side, 1 for the new */
    int os_error;

    /* For tests: whether a run was swept, and whether seeds narrowed a band. */
    bool used_runs, used_seeds;
};

/* Call once, before anything else. `seed` keys the line hash, and must be secret and random. */
#define DIFF_SEED_BYTES 80
void diff_init(const char *seed);

enum diff_status diff_texts(const struct diff_request *request, struct text old, struct text new,
                            struct diff_result *result);

/* A path of NULL is stdin, from its present offset. */
enum diff_status diff_paths(const struct diff_request *request, const char *old, const char *new,
                            struct diff_result *result);

size_t diff_count_lines(struct text text);
bool diff_is_binary(struct text text);

/* The kernels that this CPU supports: rank 0 is the default, and past the last is NULL. */
const struct kernels *diff_kernels(size_t rank);
const char *diff_kernels_name(const struct kernels *kernels);

#endif
