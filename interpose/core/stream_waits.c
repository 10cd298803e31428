#include "interpose/core/stream_waits.h"

#include "base/hash.h"
#include "interpose/core/state/order.h"

/* If two streams' keys collide, their waits only complete later. */
static uint64_t key_of(CUstream stream, const struct context *context)
{
    uint64_t thread = stream == CU_STREAM_PER_THREAD ? (uintptr_t)pthread_self() : 0;
    return hash_word(hash_word(context->id, (uintptr_t)stream), thread) >> 1;
}

CUresult stream_wait_add(struct addr_map *queues, struct stream_wait *wait,
                         const struct context *context, CUstream stream)
{
    CUevent event = order_make_event(context->handle);
    CUresult status = event ? driver.cuEventRecord(event, stream) : CUDA_ERROR_OUT_OF_MEMORY;
    struct stream_queue *queue = status ? NULL : addr_map_put(queues, key_of(stream, context));
    if (!queue) {
        if (event)
            driver.cuEventDestroy_v2(event);
        return status ? status : CUDA_ERROR_OUT_OF_MEMORY;
    }
    *wait = (struct stream_wait){NULL, event, context->id, wait->device};
    *(queue->first ? &queue->last->next : &queue->first) = wait;
    queue->last = wait;
    return CUDA_SUCCESS;
}

/* cuEventQuery; destroys the event once it has completed. A destroyed context has neither work nor
 * events left. */
static CUresult try_to_complete(const struct stream_wait *wait)
{
    const struct context *context = context_with_id(wait->context_id);
    if (!context)
        return CUDA_SUCCESS;
    CUresult status = context->closing ? CUDA_ERROR_NOT_READY : driver.cuEventQuery(wait->event);
    if (status == CUDA_SUCCESS)
        driver.cuEventDestroy_v2(wait->event);
    return status;
}

bool stream_waits_poll(struct addr_map *queues, int device, struct stream_wait **done)
{
    bool in_flight = false;
    size_t cursor = 0;
    CUstreamCaptureMode mode = driver_relax();
    for (struct stream_queue *queue; (queue = addr_map_next(queues, &cursor));) {
        CUresult status = CUDA_SUCCESS;
        struct stream_wait *wait;
        while ((wait = queue->first) && (status = try_to_complete(wait)) == CUDA_SUCCESS) {
            queue->first = wait->next;
            wait->next = *done;
            *done = wait;
        }
        if (wait) {
            in_flight |=
                status == CUDA_ERROR_NOT_READY && (device == NO_DEVICE || device == wait->device);
        } else {
            addr_map_remove(queues, queue);
            cursor--;
        }
    }
    driver_unrelax(mode);
    return in_flight;
}
