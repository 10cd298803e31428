/* Finds out which of the work on an arena's memory has ended. A mark is an event recorded in every
 * context that can reach that memory. One is outstanding at a time, and it is replaced only when it
 * has passed, so a device that is never idle still finishes one now and then. */
#include "base/clock.h"
#include "interpose/arena_backend.h"
#include "interpose/capture.h"
#include "interpose/order.h"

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

uint64_t arena_finished(void *user, uint64_t stamp)
{
    const struct context *owner = ((struct source *)user)->context;
    struct arena_memory *arena = owner->arena;
    if (captures_are_open() || !marks_have_passed(arena))
        return arena->finished_stamp;
    arena->finished_stamp = arena->marked_stamp;
    if (stamp > arena->marked_stamp && record_marks(owner)) {
        arena->marked_stamp = stamp;
        if (pass_within_grace(arena))
            arena->finished_stamp = stamp;
    }
    return arena->finished_stamp;
}

int arena_drain(void *user)
{
    struct context *owner = ((struct source *)user)->context;
    owner->users++;
    bool waited = order_wait(owner, driver_current());
    owner->users--;
    return waited ? POOL_OK : POOL_NO_MEMORY;
}
