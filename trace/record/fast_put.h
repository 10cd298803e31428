/* recorder_put, inline, for what runs for every tensor or block: the compiler then builds the event
 * straight in the ring. Any thread may call. recorder.c owns the variables. */
#pragma once

#include "trace/record/recorder.h"
#include "trace/record/ring.h"

extern HIDDEN struct ring *_Atomic recorder_ring;

/* This thread's id once it may take the fast path; 0 under NVTX, and after recorder_finish. */
extern THREAD_LOCAL uint32_t recorder_fast_tid;

void recorder_put_slowly(const struct event *event);

ALWAYS_INLINE void recorder_put_inline(const struct event *event)
{
    uint32_t tid = recorder_fast_tid;
    if (LIKELY(tid)) {
        ring_put(atomic_load_explicit(&recorder_ring, memory_order_relaxed), event, tid);
    } else {
        struct event in_memory = *event;
        recorder_put_slowly(&in_memory);
    }
}
