#include "interpose/core/state/order.h"

#include "base/log.h"
#include "interpose/core/state/capture.h"
#include "interpose/process/lock.h"
#include "interpose/process/process.h"
#include "interpose/process/submissions.h"
#include "trace/record/profiler/nvtx.h"

atomic_bool frees_need_fence, frees_were_deferred;

static CUresult synchronize(CUcontext handle, CUcontext current)
{
    if (LIKELY(handle == current))
        return driver.cuCtxSynchronize();
    CUresult status = driver.cuCtxPushCurrent_v2(handle);
    if (status == CUDA_SUCCESS) {
        status = driver.cuCtxSynchronize();
        driver_pop_context();
    }
    return status;
}

ALWAYS_INLINE bool wait_for(struct context *context, CUcontext current)
{
    if (context->closing || captures_are_open())
        return false;
    captures_hold_off(context);
    uint64_t submitted = submissions_snapshot();
    int held = context_unlock(context);
    if (UNLIKELY(nvtx_is_on))
        nvtx_push(NVTX_WAIT, 0);
    CUresult status = synchronize(context->handle, current);
    if (UNLIKELY(nvtx_is_on))
        nvtx_pop();
    context_relock(context, held);
    if (status == CUDA_SUCCESS)
        context->synchronized_submissions = submitted;
    captures_allow(context);
    return status == CUDA_SUCCESS;
}

/* Only the context being waited for is kept alive, so destroying another doesn't wait for it. */
static NOINLINE bool wait_for_each(struct context *owner, CUcontext current)
{
    uint64_t owner_id = owner ? owner->id : 0;
    for (struct context *other = contexts; other; other = context_after(other->id)) {
        owner = owner_id ? context_with_id(owner_id) : NULL;
        if (owner_id && !owner)
            return false;
        if ((!owner || context_reaches(other, owner)) && !wait_for(other, current))
            return false;
    }
    return true;
}

bool order_wait(struct context *owner, CUcontext current)
{
    return LIKELY(owner && owner->peers.count == 0) ? wait_for(owner, current)
                                                    : wait_for_each(owner, current);
}

CUevent order_make_event(CUcontext handle)
{
    CUevent event = NULL;
    if (driver.cuCtxPushCurrent_v2(handle) == CUDA_SUCCESS) {
        if (driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING) != CUDA_SUCCESS)
            event = NULL;
        driver_pop_context();
    }
    return event;
}

CUevent order_make_fence(CUcontext handle)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    bool asked_for = settings.free == FREE_BARRIER && settings.pool != POOL_OFF;
    if (driver.cuCtxRecordEvent && driver.cuCtxWaitEvent)
        return asked_for || pool_kind_uses_arena(settings.pool) ? order_make_event(handle) : NULL;
    if (asked_for && !atomic_flag_test_and_set(&warned))
        log_error("MEMPOOL_FREE=barrier needs a driver for CUDA 12.5 or later; using sync");
    return NULL;
}

bool order_allows_barriers(void)
{
    return settings.pool != POOL_AUTO || settings.free == FREE_BARRIER;
}

bool order_defer_always(struct context *owner)
{
    /* Tensor reuse is stream-ordered, and swapping does its own waits. A fence would also wait for
     * its copies. */
    if (UNLIKELY(owner->swap) && settings.replace_torch && settings.fill == FILL_OFF)
        return !owner->closing;
    for (struct context *other = contexts; other; other = other->next) {
        if (!context_reaches(other, owner))
            continue;
        if (!other->fence || other->closing)
            return false;
        other->unfenced = true;
    }
    if (!atomic_load_explicit(&frees_need_fence, memory_order_relaxed)) /* all devices read it */
        atomic_store_explicit(&frees_need_fence, true, memory_order_relaxed);
    /* PyTorch orders its own copies between devices. */
    if (UNLIKELY(!owner->has_deferred_frees) && !settings.replace_torch && order_allows_barriers())
        frees_were_deferred = owner->has_deferred_frees = true;
    return true;
}

bool order_defer(struct context *owner)
{
    return LIKELY(!owner->shared) && order_defer_always(owner);
}

void order_share(struct context *owner)
{
    owner->shared = true;
    if (owner->has_deferred_frees)
        order_wait_for_fence(owner);
}

/* cuCtxRecordEvent and cuCtxWaitEvent don't wait for the device, so they run under the lock, and no
 * capture can begin or context end meanwhile. They do block behind another thread's cuMemFree, as
 * the allocation or launch that follows would. */
CUresult order_record_fence(struct context *context)
{
    if (!context->unfenced || context->closing)
        return CUDA_SUCCESS;
    CUresult status = driver.cuCtxRecordEvent(context->handle, context->fence);
    context->unfenced = status != CUDA_SUCCESS;
    return status;
}

bool order_is_fenced(struct context *context)
{
    if (!captures_are_open())
        order_record_fence(context);
    return !context->unfenced && !context->closing;
}

bool order_wait_for_fence(struct context *context)
{
    if (!order_is_fenced(context))
        return false;
    context_use(context);
    shim_unlock();
    CUstreamCaptureMode mode = driver_relax();
    CUresult status = driver.cuEventSynchronize(context->fence);
    driver_unrelax(mode);
    shim_lock();
    context_end_use(context);
    return status == CUDA_SUCCESS;
}

static CUresult hold_users_behind(const struct context *owner, const struct context *fenced)
{
    CUresult status = CUDA_SUCCESS;
    for (struct context *other = contexts; other && status == CUDA_SUCCESS; other = other->next)
        if (context_reaches(other, owner) && !other->closing)
            status = driver.cuCtxWaitEvent(other->handle, fenced->fence);
    return status;
}

CUresult order_barrier(struct context *owner)
{
    CUresult status = CUDA_SUCCESS;
    for (struct context *other = contexts; other && status == CUDA_SUCCESS; other = other->next) {
        if (!context_reaches(other, owner) || !other->fence)
            continue;
        /* A closing context can't record an event, and its kernels may still be running. */
        status = other->closing ? CUDA_ERROR_OUT_OF_MEMORY : order_record_fence(other);
        if (status == CUDA_SUCCESS)
            status = hold_users_behind(owner, other);
    }
    if (contexts && !contexts->next)
        atomic_store_explicit(&frees_need_fence, contexts->unfenced, memory_order_relaxed);
    return status;
}

void order_fence_frees(void)
{
    shim_lock();
    if (!captures_are_open()) {
        atomic_store_explicit(&frees_need_fence, false, memory_order_relaxed);
        for (struct context *context = contexts; context; context = context->next)
            order_record_fence(context);
    }
    shim_unlock();
}
