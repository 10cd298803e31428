/* Releases cached memory from the program's own threads: when a call runs out of memory (rule 2,
 * what fitted still fits), and after the program has synchronised. Both may wait for the device,
 * which the program would otherwise fail or wait for anyway. Any thread may call, with no lock held
 * unless noted. */
#pragma once

#include <stdatomic.h>

#include "interpose/core/state/context.h"
#include "interpose/process/submissions.h"

/* Besides a device's ordinal, or NO_DEVICE for pinned memory. */
enum {
    CURRENT_DEVICE = -2,
    EVERY_DEVICE = -3,
    /* For a retry: probably the current device, but a stream, pool or library can name another. */
    SOME_DEVICE = -4,
};

/* Releases the device's cache. True if `releases_done` is then no longer `releases_before`. */
bool reclaim(int device, unsigned releases_before);

void reclaim_everything(void);

/* The program has just synchronised this context: releases what has been cached for too long.
 * `submitted` is a submissions_snapshot from before. cuMemFree blocks launches while it waits, so
 * it must not meet a kernel that was launched meanwhile, which may be waiting for the next. */
void reclaim_idle(CUcontext handle, uint64_t submitted);

/* Under the lock: the device's cache, less what shares an arena's chunk with a live block. */
uint64_t reclaimable_bytes(int device);

/* A callback, set once another process maps an arena block: frees the blocks whose importers have
 * died. */
extern bool (*_Atomic reclaim_from_importers)(void);

/* A callback, set once PyTorch's allocator is known: empties its cache, for a pause. Call with the
 * process quiesced, one thread at a time. `primary` is a primary context of the process. */
extern void (*_Atomic reclaim_from_framework)(CUcontext primary);

/* How far the retries of one call have got. */
struct retry {
    unsigned releases_before;
    unsigned trims, evictions, neighbour_rounds;
};

/* Makes more room, in the least disruptive way that is left. False if there is none. */
bool reclaim_for_retry(int device, struct retry *retry);

/* Evaluates `call`, and repeats it while it runs out of memory and room can be made. */
#define RETRYING(device, call) RETRYING_ON(CUDA_ERROR_OUT_OF_MEMORY, device, call)

/* The same, for a call that can also report a lack of memory as `error`. */
#define RETRYING_ON(error, device, call)                                                     \
    ({                                                                                       \
        struct retry retry_ = {.releases_before = releases_done};                            \
        CUresult status_ = call;                                                             \
        while (UNLIKELY(lacks_memory(status_, error)) && reclaim_for_retry(device, &retry_)) \
            status_ = call;                                                                  \
        status_;                                                                             \
    })

static inline bool lacks_memory(CUresult status, CUresult other_error)
{
    return status == CUDA_ERROR_OUT_OF_MEMORY || status == other_error;
}
