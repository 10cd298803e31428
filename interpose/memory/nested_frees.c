#include "interpose/memory/nested_frees.h"

#include "interpose/core/arena_blocks.h"
#include "interpose/core/state/context.h"

/* Blocks that one handler frees beyond these stay allocated until their context ends. */
enum { QUEUE_SLOTS = 4096 };

atomic_bool nested_frees_pending;
static _Atomic uint64_t queue[QUEUE_SLOTS]; /* 0 where a slot is empty */

static CUresult enqueue(uint64_t addr)
{
    for (size_t i = 0; i < QUEUE_SLOTS; i++)
        if (atomic_compare_exchange_strong(&queue[i], &(uint64_t){0}, addr))
            break;
    nested_frees_pending = true;
    return CUDA_SUCCESS;
}

/* cuMemFree waits for the device, and the handler may rely on that. */
static CUresult mem_free(CUdeviceptr addr)
{
    const struct arena_range *range = arena_range_of(addr);
    if (!range)
        return driver.cuMemFree_v2(addr);
    CUresult status = arena_wait_as_free_would(range->owner);
    return status == CUDA_SUCCESS ? enqueue(addr) : status;
}

static CUresult mem_free_async(CUdeviceptr addr, CUstream stream)
{
    return arena_has(addr) ? enqueue(addr) : driver.cuMemFreeAsync(addr, stream);
}

static CUresult mem_free_async_ptsz(CUdeviceptr addr, CUstream stream)
{
    return arena_has(addr) ? enqueue(addr) : driver.cuMemFreeAsync_ptsz(addr, stream);
}

void *nested_stand_in(void *function)
{
    return function == driver.cuMemFree_v2          ? (void *)mem_free
           : function == driver.cuMemFreeAsync      ? (void *)mem_free_async
           : function == driver.cuMemFreeAsync_ptsz ? (void *)mem_free_async_ptsz
                                                    : function;
}

void nested_frees_drain(void)
{
    nested_frees_pending = false;
    for (size_t i = 0; i < QUEUE_SLOTS; i++) {
        uint64_t addr = queue[i] ? atomic_exchange(&queue[i], 0) : 0;
        if (addr) {
            struct call call = call_begin();
            arena_free_without_wait(&call, addr);
        }
    }
}
