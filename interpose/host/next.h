/* The allocator behind our wrappers (RTLD_NEXT): glibc's, jemalloc or tcmalloc. Any thread may call
 * it at any time, even before constructors have run. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct allocator {
    void *(*malloc)(size_t size);
    void *(*calloc)(size_t count, size_t size);
    void *(*realloc)(void *block, size_t size);
    void (*free)(void *block);
    int (*posix_memalign)(void **block, size_t alignment, size_t size);
    void *(*aligned_alloc)(size_t alignment, size_t size);
    void *(*memalign)(size_t alignment, size_t size);
    void *(*valloc)(size_t size);
};

extern struct allocator next;

/* Resolves `next`, once. Call before the process has a second thread. */
void next_find(void);
