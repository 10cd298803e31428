/* Which requests are pooled. The shim and `mempool replay` both decide it here, so they can't
 * drift apart. Keeps no state; any thread may call. */
#pragma once

#include <stdbool.h>

#include "base/options.h"
#include "base/units.h"

#define LIMITED_ROUNDING_BYTES (8 * MIB)

/* Who called cuMemAlloc or cuMemHostAlloc. */
enum requester {
    REQUESTER_PROGRAM,
    REQUESTER_FRAMEWORK, /* a framework's own caching allocator, to fill its cache */
    REQUESTER_NCCL,
    REQUESTER_TENSOR, /* PyTorch, for one tensor, under --replace-torch-allocator */
};

enum route {
    ROUTE_DRIVER,   /* cuMemAlloc's own block, freed by cuMemFree */
    ROUTE_POOL,     /* the pool that MEMPOOL_POOL names; the arena for `auto` */
    ROUTE_FALLBACK, /* `fine`, in place of the arena */
};

struct route_query {
    enum requester requester;
    bool pinned;
    bool churns; /* its call stack does; see router.h */
    /* What cuMemAlloc's whole pages add to the requests so far that didn't churn; 0 if they add
     * nothing to this one. */
    uint64_t rounding_bytes;
    bool arena_is_unusable; /* the driver or the device has none, or `auto` must avoid it */
};

static inline enum requester requester_of(bool is_framework, bool is_nccl)
{
    return is_framework ? REQUESTER_FRAMEWORK : is_nccl ? REQUESTER_NCCL : REQUESTER_PROGRAM;
}

static inline enum route route_of(const struct options *options, struct route_query query)
{
    bool is_framework = query.requester == REQUESTER_FRAMEWORK;
    if (options->pool == POOL_OFF)
        return ROUTE_DRIVER;
    if (query.requester == REQUESTER_TENSOR)
        return ROUTE_POOL;
    /* The arena is then kept for tensors, whose reuse is stream-ordered. */
    if (options->replace_torch && (!query.pinned || is_framework))
        return ROUTE_DRIVER;
    /* So that emptying the framework's cache returns the memory. */
    if (is_framework && (options->pool == POOL_AUTO || options->pool == POOL_FINE))
        return ROUTE_DRIVER;
    if (!pool_kind_uses_arena(options->pool))
        return ROUTE_POOL;
    /* NCCL shares its buffers with other GPUs, processes and network cards. */
    if (query.requester == REQUESTER_NCCL)
        return ROUTE_DRIVER;
    if (query.pinned)
        return ROUTE_POOL;
    /* A job that is sized to MEMPOOL_LIMIT can't afford cuMemAlloc's 2 MiB pages for each block. */
    bool must_pack =
        options->limit_bytes != OPTION_UNLIMITED && query.rounding_bytes > LIMITED_ROUNDING_BYTES;
    /* `fine` gives such a block its exact size too, and can free it without waiting. */
    if (options->pool == POOL_AUTO && !query.churns && !must_pack)
        return options->free == FREE_BARRIER ? ROUTE_FALLBACK : ROUTE_DRIVER;
    return query.arena_is_unusable ? ROUTE_FALLBACK : ROUTE_POOL;
}

/* Whether route_of, or the choice of pool_alloc_exact, depends on `churns`. */
static inline bool route_needs_stacks(const struct options *options)
{
    return options->pool == POOL_AUTO || options->pool == POOL_FINE;
}
