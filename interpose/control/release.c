#include "interpose/control/release.h"

#include "base/clock.h"
#include "interpose/core/quiesce.h"
#include "interpose/core/reclaim.h"
#include "interpose/core/state/order.h"
#include "interpose/core/stream_frees.h"
#include "interpose/process/submissions.h"

/* How long submissions are held back for running work to finish. The timer only needs an idle
 * device to pass an event, and tries again later; a request comes from a process about to fail. */
#define IDLE_TIMEOUT_NS (200 * NS_PER_US)
#define REQUEST_TIMEOUT_NS (500 * NS_PER_MS)

struct sweep {
    bool everything; /* or only what is idle */
    int device;      /* or EVERY_DEVICE */
    bool pinned_too;
    bool quiesced;
    bool needs_quiesce; /* a pool was passed over for the lack of it */
    uint64_t released_bytes, released_pinned_bytes;
};

static bool includes(const struct sweep *sweep, const struct source *source)
{
    int device = source_device(source);
    return source->pool &&
           (device == NO_DEVICE ? sweep->pinned_too
                                : sweep->device == EVERY_DEVICE || sweep->device == device);
}

static uint64_t due_bytes(const struct sweep *sweep, const struct source *source)
{
    if (source->context->closing || pooling_disabled)
        return 0;
    return sweep->everything ? reclaimable_bytes(source_device(source))
                             : pool_idle_bytes(source->pool, clock_now_ns());
}

/* One cuMemFree at a time, so that the timer's release gives way to the program's next launch. */
static uint64_t free_blocks(const struct sweep *sweep, struct source *source)
{
    uint64_t most = device_at(source_device(source))->budget.cached_bytes, released = 0, bytes = 1;
    while (bytes > 0 && released < most && quiesce_still_holds() && due_bytes(sweep, source) > 0) {
        released += bytes = pool_shrink(source->pool, 1);
        if (!sweep->everything && submissions_are_waiting())
            break;
    }
    return released;
}

/* While another thread's cuMemFree waits for a kernel, most driver calls block. Blocking here, with
 * the lock dropped, keeps that from holding up the program's other threads through our lock. */
static void queue_for_driver(CUcontext handle)
{
    shim_unlock();
    CUevent event = order_make_event(handle);
    if (event)
        driver.cuEventDestroy_v2(event);
    shim_lock();
}

static void sweep_source(struct sweep *sweep, struct source *source)
{
    if (!sweep->quiesced)
        queue_for_driver(source->context->handle);
    bool waits = pool_shrink_waits(source->pool);
    sweep->needs_quiesce |= waits;
    uint64_t bytes = waits && !sweep->quiesced ? 0 : due_bytes(sweep, source);
    if (bytes == 0 || driver.cuCtxPushCurrent_v2(source->context->handle) != CUDA_SUCCESS)
        return;
    bytes = waits ? free_blocks(sweep, source) : pool_shrink(source->pool, bytes);
    driver_pop_context();
    *(source_device(source) == NO_DEVICE ? &sweep->released_pinned_bytes
                                         : &sweep->released_bytes) += bytes;
}

static void sweep_pools(struct sweep *sweep)
{
    for (struct context *context = contexts; context; context = context_after(context->id)) {
        context_use(context);
        for (struct source *source = context->sources; source < context->sources + SOURCES;
             source++)
            if (includes(sweep, source) && due_bytes(sweep, source) > 0)
                sweep_source(sweep, source);
        context_end_use(context);
    }
}

static void sweep_quiesced(struct sweep *sweep, uint64_t timeout_ns)
{
    sweep->quiesced = quiesce_begin(timeout_ns);
    if (sweep->quiesced || sweep->everything)
        sweep_pools(sweep); /* some work on an arena's chunks may have finished in any case */
    if (sweep->quiesced)
        quiesce_end();
}

void release_idle(void)
{
    struct sweep sweep = {.device = EVERY_DEVICE, .pinned_too = true};
    stream_frees_collect();
    shim_lock();
    sweep_pools(&sweep);
    if (sweep.needs_quiesce)
        sweep_quiesced(&sweep, IDLE_TIMEOUT_NS);
    shim_unlock();
}

struct control_trimmed release_all(int device, bool pinned_too)
{
    struct sweep sweep = {.everything = true, .device = device, .pinned_too = pinned_too};
    stream_frees_collect();
    shim_lock();
    sweep_pools(&sweep);
    if (reclaimable_bytes(device) > 0 || (pinned_too && reclaimable_bytes(NO_DEVICE) > 0))
        sweep_quiesced(&sweep, REQUEST_TIMEOUT_NS);
    struct control_trimmed trimmed = {
        .released_bytes = sweep.released_bytes,
        .released_pinned_bytes = sweep.released_pinned_bytes,
        .held_bytes = devices[device].held_bytes + devices[device].driver_bytes,
        .cached_bytes = sweep.quiesced ? 0 : reclaimable_bytes(device),
        .device = device,
    };
    shim_unlock();
    return trimmed;
}
