#include "interpose/frameworks/torch_cache.h"

#include "base/thread.h"
#include "base/units.h"
#include "interpose/core/reclaim.h"
#include "interpose/frameworks/abi/torch.h"
#include "interpose/frameworks/torch_pools.h"

#define TIMEOUT_NS (10 * NS_PER_S) /* a full cache is thousands of cudaFree calls */

static void *allocator;
static void (*empty_pool)(void *self, struct torch_pool_id id);
static void (*empty_cache)(void *self);

static atomic_bool emptying;
static struct eventcount emptied;

/* With no context current, cudaFree would make one on device 0. */
static void empty(void *primary)
{
    if (driver.cuCtxPushCurrent_v2(primary) == CUDA_SUCCESS) {
        if (empty_pool)
            empty_pool(allocator, (struct torch_pool_id){0, 0});
        else
            empty_cache(allocator);
        driver_pop_context();
    }
    torch_pools_allow();
    emptying = false;
    eventcount_signal(&emptied);
}

/* On a thread of its own: the allocator's lock may belong to one that is held back. */
static void empty_and_wait(CUcontext primary)
{
    if (emptying || !torch_pools_hold_off())
        return;
    emptying = true;
    if (thread_start(empty, primary, "mempool-empty") != 0) {
        torch_pools_allow();
        emptying = false;
    }
    eventcount_wait_while(&emptied, &emptying, TIMEOUT_NS);
}

void torch_cache_watch(const struct torch_methods *methods)
{
    void **const *slots = methods->slots;
    allocator = methods->allocator;
    empty_pool = slots[METHOD_EMPTY_POOL] ? *slots[METHOD_EMPTY_POOL] : NULL;
    empty_cache = slots[METHOD_EMPTY_CACHE] ? *slots[METHOD_EMPTY_CACHE] : NULL;
    if ((empty_pool || empty_cache) && slots[METHOD_BEGIN_POOL] && slots[METHOD_END_POOL])
        reclaim_from_framework = empty_and_wait;
}
