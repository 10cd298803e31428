#include "pool/router.h"

/* Bounds the table at 1 MiB. Only recursion or generated code gets here, and then the table is
 * cleared. */
enum { MAX_STACKS = 49000 };

void router_note_free(struct router *router, uint32_t stack)
{
    if (router->frees.count == MAX_STACKS)
        router_clear(router);
    uint8_t *frees = addr_map_put(&router->frees, stack);
    if (frees && *frees < CHURN_FREES)
        ++*frees;
}

void router_clear(struct router *router)
{
    addr_map_clear(&router->frees);
}
