#include "interpose/core/stream_frees.h"

#include <stdlib.h>

#include "base/hash.h"
#include "interpose/core/allocations.h"
#include "interpose/core/arena_blocks.h"
#include "interpose/core/order.h"

/* Contexts are named by id, since either may end first. */
struct pending {
    struct pending *next;
    struct block *block;
    uint64_t owner_id;
    uint64_t stream_context_id;
    CUevent end;
    int device;
};

/* A stream's frees end in order, so only the first is asked about. */
struct line {
    struct pending *first, *last;
};

atomic_size_t stream_frees_pending;
static struct addr_map lines = ADDR_MAP_OF(struct line);
static uint64_t frees_ended;
static struct pending *deferred; /* ended, while their owner was closing: it may live on */

/* Streams that share a key only delay each other's blocks. */
static uint64_t key_of(CUstream stream, const struct context *context)
{
    uint64_t thread = stream == CU_STREAM_PER_THREAD ? (uintptr_t)pthread_self() : 0;
    return hash_word(hash_word(context->id, (uintptr_t)stream), thread) >> 1;
}

static CUresult hold_back(struct allocation *entry, struct context *context,
                          const struct call *call)
{
    CUstream stream = (CUstream)call->stream;
    struct pending *pending = malloc(sizeof *pending);
    CUevent end = pending ? order_make_event(context->handle) : NULL;
    CUresult status = end ? driver.cuEventRecord(end, stream) : CUDA_ERROR_OUT_OF_MEMORY;
    struct line *line =
        status == CUDA_SUCCESS ? addr_map_put(&lines, key_of(stream, context)) : NULL;
    if (!line) {
        if (end)
            driver.cuEventDestroy_v2(end);
        free(pending);
        return status == CUDA_SUCCESS ? CUDA_ERROR_OUT_OF_MEMORY : status;
    }
    *pending =
        (struct pending){NULL, entry->block, entry->context->id, context->id, end, entry->device};
    *(line->first ? &line->last->next : &line->first) = pending;
    line->last = pending;
    stream_frees_pending++;
    allocation_retire(entry, call);
    return CUDA_SUCCESS;
}

/* With no event to be had, as on a green context's stream, only the barrier is left. */
CUresult stream_free(const struct call *call, uint64_t addr)
{
    CUcontext handle;
    CUresult status = driver.cuStreamGetCtx((CUstream)call->stream, &handle);
    if (status != CUDA_SUCCESS)
        return status;
    shim_lock();
    struct allocation *entry = allocation_at(BY_ADDRESS, addr);
    struct context *context = context_of(handle);
    bool can_hold = entry && entry->state == STATE_LIVE && context && !context->closing;
    status = can_hold ? hold_back(entry, context, call) : CUDA_ERROR_OUT_OF_MEMORY;
    shim_unlock();
    return status == CUDA_ERROR_OUT_OF_MEMORY ? arena_free_without_wait(call, addr) : status;
}

/* A context that has gone took its event along, and its work has ended. */
static CUresult query(const struct pending *pending)
{
    const struct context *owner = context_with_id(pending->owner_id);
    const struct context *context = context_with_id(pending->stream_context_id);
    if ((owner && owner->closing) || (context && context->closing))
        return CUDA_ERROR_NOT_READY;
    return context ? driver.cuEventQuery(pending->end) : CUDA_SUCCESS;
}

/* Returns whether the line's first free is still to end, which after a fault it never does. */
static bool take_ended(struct line *line, struct pending **ended)
{
    CUresult status = CUDA_SUCCESS;
    for (struct pending *pending;
         (pending = line->first) && (status = query(pending)) == CUDA_SUCCESS;) {
        if (context_with_id(pending->stream_context_id))
            driver.cuEventDestroy_v2(pending->end);
        line->first = pending->next;
        pending->next = *ended;
        *ended = pending;
    }
    return status == CUDA_ERROR_NOT_READY;
}

/* May drop the lock. */
static void give_to_pools(struct pending *ended)
{
    for (struct pending *next; ended; ended = next) {
        struct context *owner = context_with_id(ended->owner_id);
        next = ended->next;
        if (owner && owner->closing) {
            ended->next = deferred;
            deferred = ended;
            continue;
        }
        if (owner)
            pool_free(owner->sources[DEVICE_SOURCE].pool, ended->block, true, clock_now_ns());
        stream_frees_pending--;
        frees_ended++;
        free(ended);
    }
}

/* Returns whether a block of `device` is still on its way. */
static bool poll_lines(int device)
{
    struct pending *ended = deferred;
    deferred = NULL;
    bool on_its_way = false;
    size_t cursor = 0;
    CUstreamCaptureMode mode = driver_relax();
    for (struct line *line; (line = addr_map_next(&lines, &cursor));) {
        on_its_way |= take_ended(line, &ended) && line->first->device == device;
        if (!line->first) {
            addr_map_remove(&lines, line);
            cursor--;
        }
    }
    driver_unrelax(mode);
    give_to_pools(ended);
    return on_its_way;
}

void stream_frees_poll(void)
{
    shim_lock();
    poll_lines(NO_DEVICE);
    shim_unlock();
}

bool stream_frees_await(int device)
{
    if (!stream_frees_pending)
        return false;
    shim_lock();
    uint64_t before = frees_ended;
    while (poll_lines(device) && frees_ended == before && shim_pause())
        continue;
    bool ended = frees_ended != before;
    shim_unlock();
    return ended;
}

void stream_frees_atfork_child(void)
{
    stream_frees_pending = 0;
    deferred = NULL;
    lines = ADDR_MAP_OF(struct line);
}
