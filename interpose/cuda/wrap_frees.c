/* cuMemFree and cuMemFreeHost: a pooled block goes back to its pool, any other to the driver. */
#include "interpose/core/arena_blocks.h"
#include "interpose/core/state/capture.h"
#include "interpose/core/state/order.h"
#include "interpose/cuda/handlers.h"
#include "interpose/memory/forward.h"
#include "interpose/process/lock.h"
#include "interpose/process/process.h"
#include "trace/record/profiler/nvtx.h"

/* Waits for the device as cuMemFree does. NULL, with the block live again, if it couldn't. */
ALWAYS_INLINE struct allocation *wait_to_free(struct allocation *entry, CUcontext current)
{
    uint64_t addr = addr_map_key(entry);
    uint32_t serial = entry->serial;
    const struct addr_map *entries = &allocation_table_of(entry)->entries; /* under our lock */
    struct addr_map before = *entries;
    entry->state = STATE_FREEING;
    bool waited = order_wait(entry->memory == MEMORY_DEVICE ? entry->context : NULL, current);
    if (UNLIKELY(entries->slots != before.slots || entries->capacity != before.capacity ||
                 addr_map_key(entry) != addr)) /* it has moved, or gone */
        entry = addr_map_get(entries, addr);
    if (!entry || entry->serial != serial)
        return NULL;
    entry->state = STATE_LIVE;
    return waited && !entry->context->closing ? entry : NULL;
}

ALWAYS_INLINE bool can_recycle(const struct allocation *entry, enum memory_kind memory)
{
    return entry && entry->pooled && entry->state == STATE_LIVE && entry->memory == memory &&
           !entry->exported && !entry->context->closing && !captures_are_open();
}

/* False if the free is the driver's to answer. */
ALWAYS_INLINE bool give_to_pool(struct call *call, enum memory_kind memory, uint64_t addr)
{
    bool may_defer = settings.free == FREE_BARRIER && memory == MEMORY_DEVICE;
    CUcontext current = may_defer ? NULL : driver_current(); /* only a wait gains from it */
    struct allocation *entry = allocation_lock(addr);
    if (!can_recycle(entry, memory)) {
        shim_unlock();
        return false;
    }
    bool waits = !(may_defer && order_defer(entry->context));
    if (waits)
        entry = wait_to_free(entry, current);
    if (entry) {
        uint64_t end_ns = waits ? call_clock_ns(call) : call->start_ns;
        call->wait_ns = end_ns - call->start_ns;
        allocation_record_free(entry, call, end_ns);
        allocation_return_to_pool(entry, waits, end_ns);
    }
    shim_unlock();
    return entry != NULL;
}

/* The time of a free belongs to the line that freed. A pooled free takes next to none unless work
 * was submitted since the thread's last, so only then does it pay for a stack walk. */
ALWAYS_INLINE struct call begin_free(void)
{
    static THREAD_LOCAL uint64_t launches_at_last_free;
    uint64_t launches = submissions_snapshot();
    struct call call = call_begin();
    if (launches != launches_at_last_free && settings.free != FREE_BARRIER)
        call_add_stack(&call);
    launches_at_last_free = launches;
    return call;
}

static NOINLINE CUresult give_to_driver(const struct call *call, enum memory_kind memory,
                                        uint64_t addr)
{
    struct forwarded_free forwarded_free = {.call = *call};
    if (memory == MEMORY_DEVICE && arena_has(addr))
        return arena_free_if_driver_would(&forwarded_free.call, addr);
    call_add_stack(&forwarded_free.call);
    if (!forwarded_free_begin(&forwarded_free, BY_ADDRESS, addr))
        return CUDA_ERROR_INVALID_VALUE;
    uint64_t submitted = submissions_snapshot();
    CUresult status = forwarded_free_finish(
        &forwarded_free,
        memory == MEMORY_DEVICE ? driver.cuMemFree_v2(addr) : driver.cuMemFreeHost((void *)addr));
    if (status == CUDA_SUCCESS && forwarded_free.owner)
        reclaim_idle(forwarded_free.owner, submitted);
    return status;
}

ALWAYS_INLINE CUresult free_block(enum memory_kind memory, uint64_t addr)
{
    struct call call = begin_free();
    return LIKELY(give_to_pool(&call, memory, addr)) ? CUDA_SUCCESS
                                                     : give_to_driver(&call, memory, addr);
}

static NOINLINE CUresult free_in_nvtx_range(enum memory_kind memory, uint64_t addr)
{
    const struct allocation *entry = allocation_lock(addr);
    uint64_t size = entry ? entry->size : 0;
    shim_unlock();
    nvtx_push(NVTX_FREE, size);
    CUresult status = free_block(memory, addr);
    nvtx_pop();
    return status;
}

CUresult hooked_mem_free(REAL(cuMemFree_v2) real, CUdeviceptr addr)
{
    if (addr == 0 || !process_is_active())
        return real(addr);
    return UNLIKELY(nvtx_is_on) ? free_in_nvtx_range(MEMORY_DEVICE, addr)
                                : free_block(MEMORY_DEVICE, addr);
}

CUresult hooked_mem_free_host(REAL(cuMemFreeHost) real, void *addr)
{
    if (!addr || !process_is_active())
        return real(addr);
    return UNLIKELY(nvtx_is_on) ? free_in_nvtx_range(MEMORY_PINNED, (uintptr_t)addr)
                                : free_block(MEMORY_PINNED, (uintptr_t)addr);
}
