/* Defers something, usually a free, until a stream has finished the work that it has now: records
 * an event there, and polls it. Never blocks. Under the shim's lock.
 *
 * The caller owns the queues, and each wait, which it embeds in a struct of its own. */
#pragma once

#include "interpose/core/state/context.h"

struct stream_wait {
    struct stream_wait *next;
    CUevent event;
    uint64_t context_id; /* the stream's; an id, since the context may be destroyed first */
    int device;          /* whose memory is waiting; set by the caller */
};

/* A stream's events complete in order, so only the first of each queue is polled. */
struct stream_queue {
    struct stream_wait *first, *last;
};

#define STREAM_QUEUES_EMPTY ADDR_MAP_OF(struct stream_queue)

/* `stream` belongs to `context`, which must be current if it is a default stream, and must not be
 * capturing. CUDA_ERROR_OUT_OF_MEMORY if no event can be created; else cuEventRecord's status. */
CUresult stream_wait_add(struct addr_map *queues, struct stream_wait *wait,
                         const struct context *context, CUstream stream);

/* Moves the completed waits to the list `*done`. Returns whether polling again can complete a wait
 * of `device`, or of any if that is NO_DEVICE. After a kernel fault it can't. */
bool stream_waits_poll(struct addr_map *queues, int device, struct stream_wait **done);
