#include "interpose/frameworks/torch_pools.h"

#include "base/thread.h"
#include "base/units.h"

/* Each form of beginAllocateToPool and endAllocateToPool takes at most four words in registers,
 * which are passed on unread. */
typedef void pool_method(void *self, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d);

static pool_method *their_begin, *their_end;
atomic_int torch_open_pools;

/* The thread that is emptying the cache may need the GIL, which the one that opens a pool may have.
 */
#define LONGEST_WAIT_NS (10 * NS_PER_S)

static atomic_int opening;
static atomic_bool held_off;
static struct eventcount allowed;

bool torch_pools_hold_off(void)
{
    held_off = true;
    if (opening == 0 && torch_open_pools == 0)
        return true;
    torch_pools_allow();
    return false;
}

void torch_pools_allow(void)
{
    held_off = false;
    eventcount_signal(&allowed);
}

/* Both count after the call, which throws if it fails. */
static void begin_pool(void *self, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d)
{
    opening++;
    if (UNLIKELY(held_off))
        eventcount_wait_while(&allowed, &held_off, LONGEST_WAIT_NS);
    their_begin(self, a, b, c, d);
    torch_open_pools++;
    opening--;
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
