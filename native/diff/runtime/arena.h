/* A stack-like (bump) allocator for the working memory of one call. */
#ifndef STELLA_ARENA_H
#define STELLA_ARENA_H

#include <stddef.h>

/* A zeroed arena is empty. A copy of an arena is a mark for `arena_rewind`. */
struct arena {
    struct block *block;
    size_t used;
};

/* Uninitialised and aligned to a cache line, or NULL. Pages cost nothing until they are touched. */
void *arena_alloc(struct arena *arena, size_t size);

/* Fault in all that is allocated with one call, which is faster than page by page. */
void arena_prefault(struct arena arena);

/* Free everything allocated since `mark`. */
void arena_rewind(struct arena *arena, struct arena mark);

/* Memory outside any arena, for a caller that will write all of it. `start` is NULL on failure. */
struct pages {
    char *start;
    size_t capacity;
};

struct pages pages_alloc(size_t size);
void pages_free(struct pages *pages);

#endif
