/* Size classes, and how each pool and cuMemAlloc round a request. Pure functions of sizes from 1 to
 * MAX_POOLED_BYTES. */
#pragma once

#include <stdint.h>

#include "base/options.h"
#include "base/units.h"

/* Far above any device, and far enough below 2^64 that no rounding or sum overflows. */
#define MAX_POOLED_BYTES (UINT64_C(1) << 50)

#define DRIVER_ALIGNMENT UINT64_C(512)
#define DRIVER_SMALL_BYTES MIB /* larger allocations take whole pages */
#define DRIVER_PAGE_BYTES (2 * MIB)

enum {
    CLASS_BITS = 2, /* four classes per doubling, so rounding up adds at most a quarter */
    CLASSES_PER_DOUBLING = 1 << CLASS_BITS,
    SIZE_CLASSES = 64 * CLASSES_PER_DOUBLING,
};

static inline unsigned floor_log2(uint64_t value)
{
    return 63 - (unsigned)__builtin_clzll(value);
}

/* The index of `bytes` on a scale of 2^bits steps per doubling; `bytes` is at least 2^bits. */
static inline unsigned log_scale(uint64_t bytes, unsigned bits)
{
    unsigned shift = floor_log2(bytes) - bits;
    return (shift << bits) + (unsigned)(bytes >> shift);
}

/* A class takes the sizes above the previous class's top, up to its own. `bytes` is a multiple of
 * DRIVER_ALIGNMENT. */
static inline unsigned size_class_of(uint64_t bytes)
{
    return log_scale(bytes - 1, CLASS_BITS);
}

static inline uint64_t size_class_top(uint64_t bytes)
{
    return round_up(bytes, UINT64_C(1) << (floor_log2(bytes) - CLASS_BITS));
}

static inline uint64_t round_like_driver(uint64_t size)
{
    return round_up(size, size > DRIVER_SMALL_BYTES ? DRIVER_PAGE_BYTES : DRIVER_ALIGNMENT);
}

/* The smallest block that the pool's rule allows for a request. Only `fine` may go above it. */
static inline uint64_t round_by_rule(const struct options *options, uint64_t size)
{
    if (options->pool == POOL_FINE)
        return round_like_driver(size);

    uint64_t page_bytes = max_u64(options->page_bytes, DRIVER_ALIGNMENT);
    if (size <= page_bytes)
        return page_bytes;
    if (options->pool == POOL_NAIVE) {
        uint64_t unit = size > DRIVER_PAGE_BYTES ? DRIVER_PAGE_BYTES : DRIVER_ALIGNMENT;
        return round_up(size, max_u64(unit, page_bytes));
    }
    uint64_t linear_bytes = UINT64_C(1) << options->linear_cutoff;
    return size > linear_bytes ? round_up(size, linear_bytes) : UINT64_C(2) << floor_log2(size - 1);
}
