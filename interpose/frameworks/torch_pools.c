#include "interpose/frameworks/torch_pools.h"

/* Each form of beginAllocateToPool and endAllocateToPool takes at most four words in registers,
 * which are passed on unread. */
typedef void pool_method(void *self, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d);

static pool_method *their_begin, *their_end;
atomic_int torch_open_pools;

/* Both count after the call, which throws if it fails. */
static void begin_pool(void *self, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d)
{
    their_begin(self, a, b, c, d);
    torch_open_pools++;
    origin_private_pools++;
}

static void end_pool(void *self, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d)
{
    their_end(self, a, b, c, d);
    torch_open_pools--;
    if (origin_private_pools > 0)
        origin_private_pools--;
}

void torch_pools_watch(const struct torch_methods *methods)
{
    if (methods->slots[METHOD_END_POOL] &&
        torch_override(methods, METHOD_BEGIN_POOL, begin_pool, &their_begin))
        torch_override(methods, METHOD_END_POOL, end_pool, &their_end);
}
