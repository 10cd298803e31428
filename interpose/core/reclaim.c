#include "interpose/core/reclaim.h"

#include "base/clock.h"
#include "base/log.h"
#include "interpose/core/arena_backend.h"
#include "interpose/core/state/capture.h"
#include "interpose/core/stream_frees.h"
#include "interpose/process/lock.h"
#include "interpose/process/neighbours.h"
#include "interpose/process/process.h"
#include "pool/swap/swap.h"

enum { EVICTIONS = 16 }; /* at most; each is of this fraction of the device or the limit */

bool (*_Atomic reclaim_from_importers)(void);
void (*_Atomic reclaim_from_framework)(CUcontext primary);

uint64_t reclaimable_bytes(int device)
{
    uint64_t bytes = device_at(device)->budget.cached_bytes;
    for (const struct context *context = contexts; context; context = context->next)
        if (context->device == device && context->sources[DEVICE_SOURCE].pool)
            bytes -= pool_stranded_bytes(context->sources[DEVICE_SOURCE].pool);
    return bytes;
}

static void trim_context(struct context *context, int device)
{
    for (struct source *source = context->sources; source < context->sources + SOURCES; source++)
        if (source->pool && !context->closing &&
            (device == EVERY_DEVICE || device == source_device(source)))
            pool_trim(source->pool);
}

bool reclaim(int device, unsigned releases_before)
{
    if (device == CURRENT_DEVICE)
        device = device_current();
    stream_frees_collect();
    shim_lock();
    for (struct context *context = contexts; context; context = context_after(context->id))
        trim_context(context, device);
    /* Wait for blocks that another thread has taken from the cache and is still freeing. */
    while (device != EVERY_DEVICE && device_at(device)->releasing > 0 && shim_pause())
        continue;
    shim_unlock();
    return releases_done != releases_before;
}

/* A block that an importer or a stream-ordered free returns can serve the request even if nothing
 * is released. */
static bool collect_freed_blocks(int device)
{
    if (!(reclaim_from_importers && reclaim_from_importers()) && !stream_frees_await(device))
        return false;
    reclaim(device, 0);
    return true;
}

static bool defragment(int device)
{
    shim_lock();
    bool released = arenas_defragment(device) > 0;
    shim_unlock();
    return released;
}

/* A swapping arena fills the device. The driver doesn't say how much the call needs, so pages are
 * evicted to the host in steps. */
static bool evict_pages(unsigned releases_before)
{
    int device = device_current();
    shim_lock();
    uint64_t room_bytes = min_u64(device_at(device)->budget.capacity_bytes, settings.limit_bytes);
    for (const struct context *context = contexts; context; context = context->next)
        if (context->swap && !context->closing && context->device == device &&
            context->sources[DEVICE_SOURCE].pool)
            swap_reclaim(context->sources[DEVICE_SOURCE].pool, room_bytes / EVICTIONS);
    shim_unlock();
    return releases_done != releases_before;
}

/* Neighbours can't help if MEMPOOL_LIMIT allows less than the device has free. */
static bool ask_neighbours(int device, unsigned round)
{
    if (settings.control == SWITCH_OFF || !process_is_active() || !device_init_once(device))
        return false;
    shim_lock();
    uint64_t headroom_bytes = device_headroom(device);
    shim_unlock();
    bool limited = headroom_bytes != OPTION_UNLIMITED && device == device_current() &&
                   headroom_bytes <= device_free_bytes();
    return !limited && neighbours_trim(device, devices[device].uuid, round);
}

/* Other devices are trimmed, and so waited for, only if the current one's cache wasn't enough. */
bool reclaim_for_retry(int device, struct retry *retry)
{
    int likeliest = device == SOME_DEVICE || device == CURRENT_DEVICE ? device_current() : device;
    const int order[] = {likeliest, EVERY_DEVICE};
    unsigned count = device == SOME_DEVICE ? COUNT_OF(order) : 1;
    size_t pending = stream_frees_pending;
    bool released = false;
    while (!released && retry->trims < count)
        released = reclaim(order[retry->trims++], retry->releases_before);
    released = released || stream_frees_pending < pending || collect_freed_blocks(likeliest);
    released = released || defragment(likeliest);
    if (!released && device == SOME_DEVICE && retry->evictions++ < EVICTIONS)
        released = evict_pages(retry->releases_before);
    released = released || ask_neighbours(likeliest, retry->neighbour_rounds++);
    retry->releases_before = releases_done;
    if (released)
        log_debug("a call ran out of memory; cached memory was released, and the call is retried");
    return released;
}

void reclaim_everything(void)
{
    reclaim(EVERY_DEVICE, 0);
}

/* cuMemFree also waits for the context's peers, and cuMemFreeHost for every context. The program
 * didn't, so pools that have such other contexts are left alone. */
void reclaim_idle(CUcontext handle, uint64_t submitted)
{
    if (!submissions_none_since(submitted))
        return;
    stream_frees_collect();
    uint64_t now_ns = clock_now_ns();
    shim_lock();
    struct context *context = context_of(handle);
    if (context)
        context->synchronized_submissions = submitted;
    for (unsigned index = 0; context && index < SOURCES; index++) {
        bool alone = source_is_device(index) ? context->peers.count == 0 : !contexts->next;
        if (context->sources[index].pool && alone && !context->closing && !captures_are_open())
            pool_decay(context->sources[index].pool, now_ns);
    }
    shim_unlock();
}
