/* Tells the arena which epochs of frees the device has finished with, in every context that can
 * reach its memory, so that their chunks can be unmapped.
 *
 * If the fences (order.h) have completed, every epoch has. But each free records them again, so
 * on a busy device they never do. Hence a second set of events, recorded again only once it has
 * completed. */
#include "base/clock.h"
#include "interpose/core/arena_backend.h"
#include "interpose/core/state/capture.h"
#include "interpose/core/state/order.h"
#include "interpose/process/lock.h"

/* Enough for an idle device to complete a new event, and less than mapping a chunk costs. */
#define GRACE_NS (40 * NS_PER_US)
#define QUERY_EVERY_NS (2 * NS_PER_US)

static bool complete_within_grace(struct context *owner)
{
    uint64_t deadline_ns = clock_now_ns() + GRACE_NS;
    while (!captures_are_open() && !shim_is_abandoned) {
        if (context_events_query(&owner->arena->events) == CUDA_SUCCESS)
            return true;
        uint64_t again_ns = clock_now_ns() + QUERY_EVERY_NS;
        if (again_ns > deadline_ns)
            break;
        int held = arena_unlock(owner);
        while (clock_now_ns() < again_ns)
            continue;
        arena_relock(owner, held);
    }
    return false;
}

bool arena_frees_have_finished(const struct context *owner)
{
    CUstreamCaptureMode mode = driver_relax();
    bool completed = true;
    for (struct context *other = contexts; other && completed; other = other->next)
        if (other->fence && context_reaches(other, owner))
            completed = order_is_fenced(other) && driver.cuEventQuery(other->fence) == CUDA_SUCCESS;
    driver_unrelax(mode);
    return completed;
}

uint64_t arena_finished(void *user, uint64_t epoch)
{
    struct context *owner = ((struct source *)user)->context;
    struct arena_memory *arena = owner->arena;
    if (arena_frees_have_finished(owner))
        return epoch;
    if (captures_are_open() || context_events_query(&arena->events) != CUDA_SUCCESS)
        return arena->finished_epoch;
    arena->finished_epoch = arena->recorded_epoch;
    if (epoch > arena->recorded_epoch &&
        context_events_record(&arena->events, owner, context_reaches) == CUDA_SUCCESS) {
        arena->recorded_epoch = epoch;
        if (complete_within_grace(owner))
            arena->finished_epoch = max_u64(arena->finished_epoch, epoch);
    }
    return arena->finished_epoch;
}

/* Waits only for the work that cuMemFree would have waited for: not for later launches. */
int arena_drain(void *user)
{
    struct context *owner = ((struct source *)user)->context;
    bool waited = true;
    context_use(owner);
    for (struct context *other = contexts; other && waited; other = context_after(other->id))
        if (other->fence && context_reaches(other, owner))
            waited = order_wait_for_fence(other);
    context_end_use(owner);
    return waited ? POOL_OK : POOL_NO_MEMORY;
}
