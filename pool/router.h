/* What route.h needs to know of one context's past: which call stacks churn, that is, keep freeing
 * what they allocate. Only those gain from a pool; the others allocate weights, plans and other
 * lasting blocks. The caller owns the router and locks around its use. */
#pragma once

#include "base/addr_map.h"
#include "pool/route.h"
#include "pool/size_class.h"

/* One free could be a probe or a resize. A higher threshold would cost every churning stack more
 * calls of cuMemAlloc and cuMemFree. */
enum { CHURN_FREES = 2 };

struct router {
    struct addr_map frees;   /* of uint8_t, up to CHURN_FREES, by a hash of the stack */
    uint64_t rounding_bytes; /* see struct route_query */
};

#define ROUTER_EMPTY ((struct router){.frees = ADDR_MAP_OF(uint8_t)})

/* Completes the query for a request of `size` bytes from `stack`, and answers it. */
static inline enum route router_route(struct router *router, const struct options *options,
                                      struct route_query *query, uint32_t stack, uint64_t size)
{
    const uint8_t *frees = addr_map_get(&router->frees, stack);
    query->churns = frees && *frees == CHURN_FREES;
    bool driver_rounds = !query->churns && !query->pinned && size > DRIVER_SMALL_BYTES;
    if (driver_rounds && size % DRIVER_PAGE_BYTES && query->requester == REQUESTER_PROGRAM)
        query->rounding_bytes = router->rounding_bytes += -size % DRIVER_PAGE_BYTES;
    return route_of(options, *query);
}

/* A block has been freed whose `stack` was not yet known to churn. */
void router_note_free(struct router *router, uint32_t stack);

void router_clear(struct router *router);
