/* Finds out which of the work on an arena's memory has ended, in every context that can reach it.
 *
 * Once the fences have passed, all of it has. But each free moves them on, so on a busy device they
 * never do. Hence marks: events that are replaced only when they have passed. */
#include "base/clock.h"
#include "interpose/core/arena_backend.h"
#include "interpose/core/capture.h"
#include "interpose/core/order.h"
#include "interpose/process/lock.h"

/* Enough for an idle device to pass a new mark, and less than mapping a chunk costs. */
#define GRACE_NS (40 * NS_PER_US)

static bool record_mark(struct arena_memory *arena, const struct context *context)
{
    CUevent *event = context->closing ? NULL : addr_map_put(&arena->marks, context->id);
    if (event && !*event)
        *event = order_make_event(context->handle);
    return event && *event && driver.cuCtxRecordEvent(context->handle, *event) == CUDA_SUCCESS;
}

static bool record_marks(const struct context *owner)
{
    for (const struct context *other = contexts; other; other = other->next)
        if (context_reaches(other, owner) && !record_mark(owner->arena, other))
            return false;
    return true;
}

/* A context that has gone took its event along, and its work has ended. */
static bool marks_have_passed(const struct arena_memory *arena)
{
    for (const struct context *other = contexts; other; other = other->next) {
        const CUevent *event = addr_map_get(&arena->marks, other->id);
        if (event && *event && (other->closing || driver.cuEventQuery(*event) != CUDA_SUCCESS))
            return false;
    }
    return true;
}

static bool pass_within_grace(const struct arena_memory *arena)
{
    for (uint64_t deadline_ns = clock_now_ns() + GRACE_NS; !marks_have_passed(arena);)
        if (clock_now_ns() > deadline_ns)
            return false;
    return true;
}

static bool fences_have_passed(const struct context *owner)
{
    CUstreamCaptureMode mode = driver_relax();
    bool passed = true;
    for (struct context *other = contexts; other && passed; other = other->next)
        if (other->fence && context_reaches(other, owner))
            passed = order_is_fenced(other) && driver.cuEventQuery(other->fence) == CUDA_SUCCESS;
    driver_unrelax(mode);
    return passed;
}

uint64_t arena_finished(void *user, uint64_t epoch)
{
    const struct context *owner = ((struct source *)user)->context;
    struct arena_memory *arena = owner->arena;
    if (fences_have_passed(owner))
        return epoch;
    if (captures_are_open() || !marks_have_passed(arena))
        return arena->finished_epoch;
    arena->finished_epoch = arena->marked_epoch;
    if (epoch > arena->marked_epoch && record_marks(owner)) {
        arena->marked_epoch = epoch;
        if (pass_within_grace(arena))
            arena->finished_epoch = epoch;
    }
    return arena->finished_epoch;
}

/* Waits only for what the driver's own frees would have, so not for a kernel launched since. */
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
