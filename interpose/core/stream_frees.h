/* The arena's blocks that were given to cuMemFreeAsync. Each stays out of its pool until its stream
 * has got that far. A barrier would hold back every stream, and so could hang beside a kernel that
 * waits for later work. Call with no lock held. */
#pragma once

#include <stdatomic.h>

#include "interpose/cuda/driver/driver.h"
#include "interpose/process/call.h"

/* The stream, which is `call->stream`, is not capturing. */
CUresult stream_free(const struct call *call, uint64_t addr);

extern atomic_size_t stream_frees_pending;
void stream_frees_poll(void);

/* Gives the pools the blocks that their streams are done with. Never waits. */
static inline void stream_frees_collect(void)
{
    if (UNLIKELY(atomic_load_explicit(&stream_frees_pending, memory_order_relaxed)))
        stream_frees_poll();
}

/* For a call that would otherwise fail: waits until one more block is back in its pool. False if no
 * block of the device is on its way. */
bool stream_frees_await(int device);

void stream_frees_atfork_child(void);
