/* Creates each context's pools, with cuMemAlloc and cuMemHostAlloc as their backend. Under the
 * shim's lock, which it drops around those calls. */
#pragma once

#include "interpose/core/state/context.h"

/* Makes the source's pool, on its first use. NULL if the host is out of memory, or the pool is an
 * arena that the driver can't provide. */
struct pool *source_make_pool(struct source *source);

static inline struct pool *source_pool(struct source *source)
{
    if (UNLIKELY(!source->pool))
        source->pool = source_make_pool(source);
    return source->pool;
}

/* What an allocation of `size` bytes takes from the device, or from the host if pinned. */
uint64_t source_held_bytes(unsigned source_index, uint64_t size);
