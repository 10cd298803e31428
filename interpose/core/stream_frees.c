#include "interpose/core/stream_frees.h"

#include <stdlib.h>

#include "interpose/core/allocations.h"
#include "interpose/core/arena_blocks.h"
#include "interpose/core/stream_waits.h"
#include "pool/list.h"

struct pending_free {
    struct stream_wait wait;
    struct block *block;
    uint64_t owner_id; /* of the block's context, which may be destroyed first */
};

atomic_size_t stream_frees_pending;
static struct addr_map queues = STREAM_QUEUES_EMPTY;
static uint64_t frees_completed;
static struct stream_wait *postponed; /* completed while the owner was closing: it may survive */

static CUresult defer_free(struct allocation *entry, struct context *context,
                           const struct call *call)
{
    struct pending_free *pending = malloc(sizeof *pending);
    if (!pending)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *pending = (struct pending_free){{.device = entry->device}, entry->block, entry->context->id};
    CUresult status = stream_wait_add(&queues, &pending->wait, context, (CUstream)call->stream);
    if (status != CUDA_SUCCESS) {
        free(pending);
        return status;
    }
    stream_frees_pending++;
    allocation_retire(entry, call);
    return CUDA_SUCCESS;
}

/* Falls back on the barrier if no event can be recorded, as on a green context's stream. */
CUresult stream_free(const struct call *call, uint64_t addr)
{
    CUcontext handle;
    CUresult status = driver.cuStreamGetCtx((CUstream)call->stream, &handle);
    if (status != CUDA_SUCCESS)
        return status;
    shim_lock();
    struct allocation *entry = allocation_at(BY_ADDRESS, addr);
    struct context *context = context_of(handle);
    bool can_defer = entry && entry->state == STATE_LIVE && context && !context->closing;
    status = can_defer ? defer_free(entry, context, call) : CUDA_ERROR_OUT_OF_MEMORY;
    shim_unlock();
    return status == CUDA_ERROR_OUT_OF_MEMORY ? arena_free_without_wait(call, addr) : status;
}

/* Returns whether a free of `device` is still pending, and can complete. May drop the lock. */
static bool complete_frees(int device)
{
    struct stream_wait *done = postponed;
    postponed = NULL;
    bool in_flight = stream_waits_poll(&queues, device, &done);
    for (struct stream_wait *next; done; done = next) {
        struct pending_free *pending = HOLDER_OF(done, struct pending_free, wait);
        struct context *owner = context_with_id(pending->owner_id);
        next = done->next;
        if (owner && owner->closing) {
            in_flight |= done->device == device;
            done->next = postponed;
            postponed = done;
            continue;
        }
        if (owner)
            pool_free(owner->sources[DEVICE_SOURCE].pool, pending->block, true, clock_now_ns());
        stream_frees_pending--;
        frees_completed++;
        free(pending);
    }
    return in_flight;
}

void stream_frees_poll(void)
{
    shim_lock();
    complete_frees(NO_DEVICE);
    shim_unlock();
}

bool stream_frees_await(int device)
{
    if (!stream_frees_pending)
        return false;
    shim_lock();
    uint64_t before = frees_completed;
    while (complete_frees(device) && frees_completed == before && shim_pause())
        continue;
    bool completed = frees_completed != before;
    shim_unlock();
    return completed;
}

void stream_frees_atfork_child(void)
{
    stream_frees_pending = 0;
    postponed = NULL;
    queues = STREAM_QUEUES_EMPTY;
}
