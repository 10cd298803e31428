/* cuMemFreeAsync of an arena block: a stream-ordered free. The block returns to its pool when the
 * stream reaches the free. A barrier would stall every stream, and so could deadlock with a kernel
 * that waits for later work. Any thread may call, with no lock held. */
#pragma once

#include <stdatomic.h>

#include "base/macros.h"
#include "interpose/cuda/driver/driver.h"
#include "interpose/process/call.h"

/* Frees on `call->stream`, which must not be capturing. */
CUresult stream_free(const struct call *call, uint64_t addr);

extern HIDDEN atomic_size_t stream_frees_pending;
void stream_frees_poll(void);

/* Returns the blocks of completed frees to their pools. Never blocks. */
static inline void stream_frees_collect(void)
{
    if (UNLIKELY(atomic_load_explicit(&stream_frees_pending, memory_order_relaxed)))
        stream_frees_poll();
}

/* For a call that would otherwise fail: waits until one more block is back in its pool. False if no
 * free is pending on the device. */
bool stream_frees_await(int device);

void stream_frees_atfork_child(void);
