/* libmempool-host.so: wraps malloc, free and their variants, and reports large blocks to
 * libmempool.so. Requests are passed on unchanged. A small one costs a comparison and a jump. */
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "interpose/host/blocks.h"
#include "interpose/host/next.h"
#include "interpose/host_link.h"

#define CALLER __builtin_return_address(0)

static size_t min_bytes = SIZE_MAX; /* nothing is traced until libmempool.so is ready */

/* Set while this thread records an event or forks: its allocations then go untraced. */
static THREAD_LOCAL bool in_tracer;
static THREAD_LOCAL bool was_reached;

/* Returns the block's size if it was in the trace, else 0. */
static uint64_t untrack(void *block)
{
    uint64_t size = blocks_may_contain(block) ? blocks_remove(block) : 0;
    if (size)
        mempool_host_free((uintptr_t)block, size);
    return size;
}

static NOINLINE uint64_t trace_free(void *block)
{
    if (in_tracer)
        return 0;
    int saved = errno;
    in_tracer = true;
    uint64_t size = untrack(block);
    in_tracer = false;
    errno = saved;
    return size;
}

/* `block` is NULL if the allocator had no memory. Returns it. */
static NOINLINE void *trace_alloc(void *block, size_t size, uint64_t start_ns, const void *caller)
{
    was_reached = true;
    if (in_tracer)
        return block;
    int saved = errno;
    in_tracer = true;
    if (mempool_host_wants(caller)) {
        untrack(block); /* an unwrapped call, like jemalloc's sdallocx, may have freed it */
        if (!block || blocks_add(block, size))
            mempool_host_alloc((uintptr_t)block, size, start_ns);
    }
    in_tracer = false;
    errno = saved;
    return block;
}

/* A wrapper's body. NULL without ENOMEM means a bad alignment, which isn't recorded. */
#define RETURN_TRACED(call, size)       \
    if (LIKELY((size) < min_bytes))     \
        return call;                    \
    uint64_t start_ns = clock_now_ns(); \
    void *block_ = call;                \
    return block_ || errno == ENOMEM ? trace_alloc(block_, size, start_ns, CALLER) : NULL

static size_t product_or_max(size_t count, size_t size)
{
    size_t product;
    return __builtin_mul_overflow(count, size, &product) ? SIZE_MAX : product;
}

EXPORT void *malloc(size_t size)
{
    RETURN_TRACED(next.malloc(size), size);
}

EXPORT void *calloc(size_t count, size_t size)
{
    RETURN_TRACED(next.calloc(count, size), product_or_max(count, size));
}

EXPORT void *aligned_alloc(size_t alignment, size_t size)
{
    RETURN_TRACED(next.aligned_alloc(alignment, size), size);
}

EXPORT void *memalign(size_t alignment, size_t size)
{
    RETURN_TRACED(next.memalign(alignment, size), size);
}

EXPORT void *valloc(size_t size)
{
    RETURN_TRACED(next.valloc(size), size);
}

EXPORT int posix_memalign(void **block, size_t alignment, size_t size)
{
    if (LIKELY(size < min_bytes))
        return next.posix_memalign(block, alignment, size);
    uint64_t start_ns = clock_now_ns();
    int error = next.posix_memalign(block, alignment, size);
    if (error == 0 || error == ENOMEM)
        trace_alloc(error ? NULL : *block, size, start_ns, CALLER);
    return error;
}

EXPORT void free(void *block)
{
    if (UNLIKELY(blocks_may_contain(block)) && block)
        trace_free(block);
    next.free(block);
}

/* Another thread may get the old address before realloc returns, so its free is recorded first. If
 * realloc then fails, the old block is recorded again. */
static NOINLINE void *traced_realloc(void *block, size_t size, const void *caller)
{
    uint64_t old_size = block ? trace_free(block) : 0;
    uint64_t start_ns = clock_now_ns();
    void *moved = next.realloc(block, size);
    if (!moved && size && old_size)
        trace_alloc(block, old_size, start_ns, caller);
    return size < min_bytes ? moved : trace_alloc(moved, size, start_ns, caller);
}

static inline void *resize(void *block, size_t size, const void *caller)
{
    if (LIKELY(size < min_bytes && !blocks_may_contain(block)))
        return next.realloc(block, size);
    return traced_realloc(block, size, caller);
}

EXPORT void *realloc(void *block, size_t size)
{
    return resize(block, size, CALLER);
}

/* glibc's reallocarray calls realloc, which would hide the real caller. But if another allocator
 * precedes us and lacks reallocarray, the block is its own and must go to its realloc. */
EXPORT void *reallocarray(void *block, size_t count, size_t size)
{
    size = product_or_max(count, size);
    return min_bytes == SIZE_MAX ? realloc(block, size) : resize(block, size, CALLER);
}

/* In the child, other libraries' fork handlers run before ours have dropped the parent's trace. */
static void before_fork(void)
{
    in_tracer = true;
}

static void after_fork(void)
{
    in_tracer = false;
}

static void after_fork_in_child(void)
{
    blocks_reset();
    after_fork();
}

/* An allocator that is linked into the program, or preloaded before us, gets the calls instead. */
static bool calls_reach_us(void)
{
    void *(*volatile global_malloc)(size_t) = malloc;
    void (*volatile global_free)(void *) = free;
    min_bytes = 0;
    in_tracer = true;
    global_free(global_malloc(1));
    in_tracer = false;
    min_bytes = SIZE_MAX;
    return was_reached;
}

__attribute__((constructor)) static void start(void)
{
    int saved = errno;
    next_find();
    blocks_reset();
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
    if (calls_reach_us())
        min_bytes = mempool_host_min_bytes();
    else
        log_error("can't trace the host memory of %s: another malloc comes first; put "
                  "libmempool-host.so before it in LD_PRELOAD",
                  program_invocation_short_name);
    errno = saved;
}
