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

/* Linux 5.14 has this, but the headers that wheels are built with do not. */
#if defined(__linux__) && !defined(MADV_POPULATE_WRITE)
#define MADV_POPULATE_WRITE 23
#endif

#define CACHE_LINE 64

/* Enough for about a million lines. One block of this size is kept from one call to the next. */
#define BLOCK_BYTES ((size_t)32 << 20)

/* A block starts on ordinary pages, so that a small diff does not pay to clear a huge one. */
#define SMALL_PAGE_BYTES ((size_t)128 << 10)
#define HUGE_PAGE_BYTES ((size_t)2 << 20)

struct block {
    _Alignas(CACHE_LINE) struct block *previous;
    size_t size, prefaulted;
};

static struct block *_Atomic cached_block;

/* `size` bytes, of which those from `small` on are huge pages where the kernel has them. It gives
   one only at a multiple of its size, and only recent kernels align a mapping for that. */
static char *map_pages(size_t size, size_t small)
{
    size_t slack = size > small ? HUGE_PAGE_BYTES : 0;
    char *mapped = mmap(NULL, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);

    if (mapped == MAP_FAILED || !slack) {
        return mapped == MAP_FAILED ? NULL : mapped;
    }
    size_t skipped = -(uintptr_t)(mapped + small) % HUGE_PAGE_BYTES;

    if (skipped > 0) {
        munmap(mapped, skipped);
    }
    munmap(mapped + skipped + size, slack - skipped);
#ifdef MADV_HUGEPAGE
    madvise(mapped + skipped + small, size - small, MADV_HUGEPAGE);
#endif
    return mapped + skipped;
}

/* One call is faster than a fault for each page. An old kernel refuses, which is harmless. */
static void populate(void *start, size_t size)
{
#ifdef MADV_POPULATE_WRITE
    madvise(start, size, MADV_POPULATE_WRITE);
#else
    (void)start, (void)size;
#endif
}

static size_t round_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

static struct block *map_block(size_t size)
{
    struct block *block = size == BLOCK_BYTES ? atomic_exchange(&cached_block, NULL) : NULL;

    if (block) {
        return block;
    }
    block = (struct block *)map_pages(size, SMALL_PAGE_BYTES);
    if (!block) {
        return NULL;
    }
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
    size_t padded = round_up(size + RED_ZONE, CACHE_LINE);

    if (!arena->block || padded > arena->block->size - arena->used) {
        struct block *block =
            map_block(round_up(max_size(BLOCK_BYTES, sizeof *block + padded), SMALL_PAGE_BYTES));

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
    /* Enough to cover the first huge page, in case the kernel gives none. */
    size_t end = min_size(arena.used, HUGE_PAGE_BYTES);

    if (end > arena.block->prefaulted) {
        arena.block->prefaulted = end;
        populate(arena.block, end);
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
    bool is_small = size <= SMALL_PAGE_BYTES;
    size_t capacity = is_small ? size : round_up(size, HUGE_PAGE_BYTES);
    char *start = map_pages(capacity, is_small ? capacity : 0);

    if (start && is_small) {
        populate(start, size);
    }
    return (struct pages){start, start ? capacity : 0};
}

void pages_free(struct pages *pages)
{
    if (pages->start) {
        munmap(pages->start, pages->capacity);
    }
    *pages = (struct pages){0};
}
