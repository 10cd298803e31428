#include "interpose/core/reclaim.h"

#include "base/clock.h"
#include "base/log.h"
#include "interpose/core/capture.h"
#include "interpose/core/stream_frees.h"
#include "interpose/process/lock.h"
#include "interpose/process/process.h"
#include "pool/swap/swap.h"

enum { SHEDDINGS = 16 }; /* each of this share of the room */

atomic_uint releases_done, launches_seen;

static void trim_context(struct context *context, int device)
{
    for (struct source *source = context->sources; source < context->sources + SOURCES; source++)
        if (source->pool && !context->closing &&
            (device == EVERY_DEVICE || device == source_device(source)))
            pool_trim(source->pool);
}

bool reclaim(int device, unsigned mark)
{
    if (device == CURRENT_DEVICE)
        device = device_current();
    stream_frees_collect();
    shim_lock();
    for (struct context *context = contexts; context; context = context_after(context->id))
        trim_context(context, device);
    /* What another thread has taken out of the cache is of no use until the driver has it. */
    while (device != EVERY_DEVICE && device_at(device)->releasing > 0 && shim_pause())
        continue;
    shim_unlock();
    return releases_done != mark;
}

/* A block that comes back may serve a pool's request as it is, so the call is worth repeating. */
static bool reclaim_from_streams(int device)
{
    device = device == CURRENT_DEVICE ? device_current() : device;
    if (!stream_frees_await(device))
        return false;
    reclaim(device, 0);
    return true;
}

/* A swapping arena fills the device, and the driver doesn't say how much the call needs. */
static bool reclaim_by_swapping(unsigned mark)
{
    int device = device_current();
    shim_lock();
    uint64_t room_bytes = min_u64(device_at(device)->budget.capacity_bytes, settings.limit_bytes);
    for (const struct context *context = contexts; context; context = context->next)
        if (context->swap && !context->closing && context->device == device &&
            context->sources[DEVICE_SOURCE].pool)
            swap_shed(context->sources[DEVICE_SOURCE].pool, room_bytes / SHEDDINGS);
    shim_unlock();
    return releases_done != mark;
}

bool reclaim_for_retry(int device, unsigned *stage, unsigned *mark)
{
    const int stages[] = {device == SOME_DEVICE ? CURRENT_DEVICE : device, EVERY_DEVICE};
    unsigned count = device == SOME_DEVICE ? COUNT_OF(stages) : 1;
    size_t pending = stream_frees_pending;
    bool released = false;
    while (!released && *stage < count)
        released = reclaim(stages[(*stage)++], *mark);
    released = released || stream_frees_pending < pending || reclaim_from_streams(stages[0]);
    if (!released && device == SOME_DEVICE && (*stage)++ < count + SHEDDINGS)
        released = reclaim_by_swapping(*mark);
    *mark = releases_done;
    if (released)
        log_debug("a call ran out of memory; the cache is released, and the call is made again");
    return released;
}

void reclaim_everything(void)
{
    reclaim(EVERY_DEVICE, 0);
}

/* A release waits for more contexts than the program did, unless this is the only one in reach. */
void reclaim_idle(CUcontext handle)
{
    stream_frees_collect();
    uint64_t now_ns = clock_now_ns();
    shim_lock();
    struct context *context = context_of(handle);
    for (unsigned index = 0; context && index < SOURCES; index++) {
        bool alone = index == DEVICE_SOURCE ? context->peers.count == 0 : !contexts->next;
        if (context->sources[index].pool && alone && !context->closing && !captures_are_open())
            pool_decay(context->sources[index].pool, now_ns);
    }
    shim_unlock();
}
