/* Faulting in fresh pages can cost more than a whole diff, so this reuses them where it can. */
#include "arena.h"

#include <stdatomic.h>
#include <sys/mman.h>

#include "text.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define RED_ZONE 64
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)0)
#define RED_ZONE 0
#endif

#define CACHE_LINE 64

/* Enough for about a million lines. One block of this size is kept from one call to the next. */
#define BLOCK_BYTES ((size_t)32 << 20)

/* A block starts on ordinary pages, so that a small diff does not pay to clear a huge one. */
#define SMALL_PAGE_BYTES ((size_t)256 << 10)
#define HUGE_PAGE_BYTES ((size_t)2 << 20)

struct block {
    _Alignas(CACHE_LINE) struct block *below;
    size_t size, prepared;
};

static struct block *_Atomic spare;

static struct block *open_block(size_t size)
{
    struct block *block = size == BLOCK_BYTES ? atomic_exchange(&spare, NULL) : NULL;

    if (block) {
        return block;
    }
    block = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (block == MAP_FAILED) {
        return NULL;
    }
#ifdef MADV_HUGEPAGE
    madvise((char *)block + SMALL_PAGE_BYTES, size - SMALL_PAGE_BYTES, MADV_HUGEPAGE);
#endif
    block->size = size;
    ASAN_POISON_MEMORY_REGION(block + 1, size - sizeof *block);
    return block;
}

static void close_block(struct block *block)
{
    if (block->size == BLOCK_BYTES) {
        block = atomic_exchange(&spare, block);
    }
    if (block) {
        ASAN_UNPOISON_MEMORY_REGION(block, block->size);
        munmap(block, block->size);
    }
}

void *arena_take(struct arena *arena, size_t size)
{
    size_t padded = (size + RED_ZONE + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;

    if (!arena->block || padded > arena->block->size - arena->used) {
        struct block *block = open_block(max_size(BLOCK_BYTES, sizeof *block + padded));

        if (!block) {
            return NULL;
        }
        block->below = arena->block;
        *arena = (struct arena){block, sizeof *block};
    }
    char *start = (char *)arena->block + arena->used;

    arena->used += padded;
    ASAN_UNPOISON_MEMORY_REGION(start, size);
    return start;
}

void arena_prepare(struct arena arena)
{
    /* Further on, huge pages do the same. A kernel that is too old refuses, which does no harm. */
    size_t end = min_size(arena.used, HUGE_PAGE_BYTES);

    if (end > arena.block->prepared) {
        arena.block->prepared = end;
#ifdef MADV_POPULATE_WRITE
        madvise(arena.block, end, MADV_POPULATE_WRITE);
#endif
    }
}

void arena_rewind(struct arena *arena, struct arena mark)
{
    while (arena->block != mark.block) {
        struct block *block = arena->block;

        ASAN_POISON_MEMORY_REGION(block + 1, arena->used - sizeof *block);
        *arena = (struct arena){block->below, block->below ? block->below->size : 0};
        close_block(block);
    }
    if (mark.block) {
        ASAN_POISON_MEMORY_REGION((char *)mark.block + mark.used, arena->used - mark.used);
    }
    *arena = mark;
}
