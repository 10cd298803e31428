/* Which requests are pooled. The shim and `mempool replay` both decide it here, so they can't
 * drift apart. Keeps no state; any thread may call. */
#pragma once

#include <stdbool.h>

#include "base/options.h"

/* Who called cuMemAlloc or cuMemHostAlloc. */
enum requester {
    REQUESTER_PROGRAM,
    REQUESTER_FRAMEWORK, /* a framework's own caching allocator, to fill its cache */
    REQUESTER_NCCL,
    REQUESTER_TENSOR, /* PyTorch, for one tensor, under --replace-torch-allocator */
};

enum route { ROUTE_DRIVER, ROUTE_POOL };

struct route_query {
    enum requester requester;
    bool pinned;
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
    if (options->pool == POOL_FINE && is_framework)
        return ROUTE_DRIVER;
    /* NCCL shares its buffers with other GPUs, processes and network cards. */
    if (options->pool == POOL_ARENA && query.requester == REQUESTER_NCCL)
        return ROUTE_DRIVER;
    return ROUTE_POOL;
}
