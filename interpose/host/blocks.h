/* The set of malloc blocks whose allocation was traced, with their sizes, so that their frees can
 * be traced too. Any thread may call, but not recursively: the table itself uses malloc. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/hash.h"

enum { BLOCK_BUCKET_BITS = 14 };

/* A counting filter: the number of traced blocks per hash bucket. It lets free skip an untraced
 * block without a lock, and without asking the allocator for its size. */
extern _Atomic uint32_t block_buckets[1 << BLOCK_BUCKET_BITS];

static inline _Atomic uint32_t *bucket_of(const void *block)
{
    return &block_buckets[(uintptr_t)block * HASH_FACTOR >> (64 - BLOCK_BUCKET_BITS)];
}

static inline bool blocks_may_contain(const void *block)
{
    return atomic_load_explicit(bucket_of(block), memory_order_relaxed) != 0;
}

/* `size` is not 0, and the block isn't there yet. False if the host is out of memory. */
bool blocks_add(const void *block, uint64_t size);

/* The block's size, or 0 if it wasn't there. */
uint64_t blocks_remove(const void *block);

/* Empties the set and resets its lock: at start-up, and in a forked child. */
void blocks_reset(void);
