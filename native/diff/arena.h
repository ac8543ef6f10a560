/* Working memory, taken and given back like a stack. */
#ifndef STELLA_ARENA_H
#define STELLA_ARENA_H

#include <stddef.h>

/* Zero is an empty arena, and a copy is a mark to go back to. */
struct arena {
    struct block *block;
    size_t used;
};

/* Uninitialised and aligned to a cache line, or NULL. Pages cost nothing until they are touched. */
void *arena_take(struct arena *arena, size_t size);

/* All that was taken is about to be written. Faulting it in at once beats doing so page by page. */
void arena_prepare(struct arena arena);

/* Give back everything taken since `mark`. */
void arena_rewind(struct arena *arena, struct arena mark);

#endif
