/* Page faults on fresh memory can cost more than a whole diff, so one block is reused. */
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
    _Alignas(CACHE_LINE) struct block *previous;
    size_t size, prefaulted;
};

static struct block *_Atomic cached_block;

static struct block *map_block(size_t size)
{
    struct block *block = size == BLOCK_BYTES ? atomic_exchange(&cached_block, NULL) : NULL;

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

static void release_block(struct block *block)
{
    if (block->size == BLOCK_BYTES) {
        block = atomic_exchange(&cached_block, block);
    }
    if (block) {
        ASAN_UNPOISON_MEMORY_REGION(block, block->size);
        munmap(block, block->size);
    }
}

void *arena_alloc(struct arena *arena, size_t size)
{
    size_t padded = (size + RED_ZONE + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;

    if (!arena->block || padded > arena->block->size - arena->used) {
        struct block *block = map_block(max_size(BLOCK_BYTES, sizeof *block + padded));

        if (!block) {
            return NULL;
        }
        block->previous = arena->block;
        *arena = (struct arena){block, sizeof *block};
    }
    char *start = (char *)arena->block + arena->used;

    arena->used += padded;
    ASAN_UNPOISON_MEMORY_REGION(start, size);
    return start;
}

void arena_prefault(struct arena arena)
{
    /* Beyond this, huge pages have the same effect. An old kernel refuses, which is harmless. */
    size_t end = min_size(arena.used, HUGE_PAGE_BYTES);

    if (end > arena.block->prefaulted) {
        arena.block->prefaulted = end;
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
        *arena = (struct arena){block->previous, block->previous ? block->previous->size : 0};
        release_block(block);
    }
    if (mark.block) {
        ASAN_POISON_MEMORY_REGION((char *)mark.block + mark.used, arena->used - mark.used);
    }
    *arena = mark;
}

struct pages pages_alloc(size_t size)
{
    size_t unit = size >= HUGE_PAGE_BYTES / 4 ? HUGE_PAGE_BYTES : 1;
    size_t capacity = (size + unit - 1) / unit * unit;
    char *start = mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);

    if (start == MAP_FAILED) {
        return (struct pages){0};
    }
#if defined(MADV_HUGEPAGE) && defined(MADV_POPULATE_WRITE)
    madvise(start, capacity, unit > 1 ? MADV_HUGEPAGE : MADV_POPULATE_WRITE);
#endif
    return (struct pages){start, capacity};
}

void pages_free(struct pages *pages)
{
    if (pages->start) {
        munmap(pages->start, pages->capacity);
    }
    *pages = (struct pages){0};
}
