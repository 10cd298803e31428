/* The host blocks that are in the trace. Any thread may call, but not while it is in here already:
 * the table is itself allocated with malloc. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/hash.h"

enum { BLOCK_BUCKET_BITS = 14 };

/* How many of the blocks hash to each bucket. Nearly every free is of a small block, and can tell
 * so from one of these, with no lock and whichever allocator the block came from. */
extern _Atomic uint32_t block_buckets[1 << BLOCK_BUCKET_BITS];

static inline _Atomic uint32_t *bucket_of(const void *block)
{
    return &block_buckets[(uintptr_t)block * HASH_FACTOR >> (64 - BLOCK_BUCKET_BITS)];
}

static inline bool blocks_may_hold(const void *block)
{
    return atomic_load_explicit(bucket_of(block), memory_order_relaxed) != 0;
}

/* `size` is not 0, and the block isn't there yet. False if the host is out of memory. */
bool blocks_add(const void *block, uint64_t size);

/* The block's size, or 0 if it wasn't there. */
uint64_t blocks_remove(const void *block);

/* Starts with no blocks: at first, and in a forked child, where the lock may be held. */
void blocks_reset(void);
