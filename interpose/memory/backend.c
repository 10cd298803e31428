#include "interpose/memory/backend.h"

#include <errno.h>

#include "base/clock.h"
#include "base/thread.h"
#include "interpose/core/allocations.h"
#include "interpose/core/arena_backend.h"
#include "interpose/core/reclaim.h"
#include "interpose/core/state/capture.h"
#include "interpose/core/state/order.h"
#include "interpose/process/lock.h"
#include "interpose/process/process.h"
#include "interpose/swap/swap.h"
#include "trace/record/profiler/nvtx.h"

/* Straight from the driver, in the thread's context. A block that counts as whole pages takes them
 * whole, or the driver would put others in the rest. Call with no lock held. */
static CUresult source_allocate(unsigned source_index, uint64_t size, uint64_t *addr)
{
    CUdeviceptr device_addr = 0;
    void *host_addr = NULL;
    CUresult status = source_is_device(source_index)
                          ? driver.cuMemAlloc_v2(&device_addr, driver_rounded(size))
                          : driver.cuMemHostAlloc(&host_addr, size, source_index);
    *addr = device_addr | (uintptr_t)host_addr;
    return status;
}

uint64_t source_held_bytes(unsigned source_index, uint64_t size)
{
    return source_is_device(source_index) ? driver_rounded(size) : size;
}

static void unlock_for_driver(struct source *source, enum nvtx_call range, uint64_t size)
{
    context_use(source->context);
    shim_unlock();
    if (nvtx_is_on)
        nvtx_push(range, size);
}

static void relock(struct source *source)
{
    if (nvtx_is_on)
        nvtx_pop();
    shim_lock();
    context_end_use(source->context);
}

static void release(void *user, uint64_t addr, uint64_t size)
{
    struct source *source = user;
    struct device *device = device_at(source_device(source));
    device->releasing++;
    context_lock_all(source->context);
    if (pooling_disabled) { /* the address may be someone else's by now */
        device->releasing--;
        return;
    }
    struct allocation *entry = allocation_at(BY_ADDRESS, addr);
    if (entry)
        allocation_retire(entry, NULL);

    uint64_t held_bytes = source_held_bytes(source->index, size);
    device->doubted_bytes += held_bytes;
    unlock_for_driver(source, NVTX_TRIM, size);
    CUstreamCaptureMode mode = driver_relax();
    if (source_is_device(source->index))
        driver.cuMemFree_v2(addr);
    else
        driver.cuMemFreeHost((void *)addr);
    driver_unrelax(mode);
    relock(source);
    device->settled_bytes += held_bytes;
    device->releasing--;
    releases_done++;
}

static int acquire(void *user, uint64_t size, uint64_t *addr)
{
    struct source *source = user;
    const struct allocation given = {
        .held_bytes = source_held_bytes(source->index, size),
        .context = source->context,
        .device = source_device(source),
        .memory = source_is_device(source->index) ? MEMORY_DEVICE : MEMORY_PINNED,
        .state = STATE_CACHED,
        .pooled = true,
        .source = source->index,
    };
    if (!device_admit(given.device, given.held_bytes))
        return POOL_NO_MEMORY;
    unlock_for_driver(source, NVTX_GROW, size);
    CUresult status = source_allocate(source->index, size, addr);
    relock(source);
    device_end_admission(given.device, given.held_bytes);
    if (shim_is_abandoned)
        return NOT_POOLED; /* the pool may be half changed */

    if (status == CUDA_SUCCESS && !allocation_add(*addr, &given)) {
        release(source, *addr, size);
        return POOL_NO_MEMORY;
    }
    return status;
}

static int barrier(void *user)
{
    /* Tensors are stream-ordered on the default stream, so they need no barrier, unless
     * MEMPOOL_FILL writes them on a stream of its own. */
    if (settings.replace_torch && settings.fill == FILL_OFF)
        return POOL_OK;
    if (captures_are_open()) /* it began while the pool waited for the device */
        return NOT_POOLED;
    struct context *context = ((struct source *)user)->context;
    if (!order_allows_barriers())
        return arena_frees_have_finished(context) ? POOL_OK : NOT_POOLED;
    return order_barrier(context);
}

static uint64_t free_bytes(void *user, uint64_t *took_ns)
{
    struct context *context = ((struct source *)user)->context;
    CUcontext handle = context->handle;
    uint64_t bytes = 0;
    *took_ns = 0;
    int held = context_unlock(context);
    if (driver.cuCtxPushCurrent_v2(handle) == CUDA_SUCCESS) {
        uint64_t start_ns = clock_now_ns();
        bytes = device_free_bytes();
        *took_ns = clock_now_ns() - start_ns;
        driver_pop_context();
    }
    context_relock(context, held);
    return bytes;
}

/* Starting a thread can take the dynamic loader's lock, so ours is dropped. */
static bool start_thread(void *user, void (*run)(void *), void *argument)
{
    struct context *context = ((struct source *)user)->context;
    context_use(context);
    shim_unlock();
    int saved_errno = errno;
    bool started = thread_start(run, argument, "mempool-plan") == 0;
    errno = saved_errno;
    shim_lock();
    context_end_use(context);
    return started;
}

static const struct pool_backend device_backend = {
    .acquire = acquire,
    .release = release,
    .barrier = barrier,
    .free_bytes = free_bytes,
    .reserve = arena_reserve,
    .map = arena_map,
    .unmap = arena_unmap,
    .finished = arena_finished,
    .drain = arena_drain,
    .start_thread = start_thread,
    .pause = arena_pause,
    .split = arena_split,
};

static const struct pool_backend pinned_backend = {.acquire = acquire, .release = release};

struct pool *source_make_pool(struct source *source)
{
    struct options options = settings;
    bool on_device = source_is_device(source->index);
    if (source->index == FALLBACK_SOURCE)
        options.pool = POOL_FINE;
    else if (on_device && pool_kind_uses_arena(options.pool) && !arena_open(source->context))
        return NULL;
    else if (on_device && options.swap != SWAP_OFF)
        return swap_open(source, barrier);
    return pool_create(&options, &device_at(source_device(source))->budget,
                       on_device ? &device_backend : &pinned_backend, source);
}
