/* Emits NVTX ranges and counters for Nsight Systems, in the domain "mempool". Any thread may call.
 * Without a profiler `nvtx_is_on` is false, and callers skip the rest. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/macros.h"
#include "trace/event.h"

enum nvtx_call {
    NVTX_ALLOC,
    NVTX_FREE,
    NVTX_GROW,
    NVTX_TRIM,
    NVTX_WAIT,
    NVTX_OUT,
    NVTX_IN,
    NVTX_REMAP,
    NVTX_CALLS
};

extern HIDDEN bool nvtx_is_on;

/* Looks for a profiler. Call once, and again in a forked child, on a thread of the program's: it
 * may load a library. */
void nvtx_start(void);

/* A range around a call on this thread, with the size as its payload. */
void nvtx_push(enum nvtx_call call, uint64_t size);
void nvtx_pop(void);

/* For the recorder, with every event, in trace order and on the thread that made it: emits a range
 * for the lifetime of each large block or tensor, and samples the counters. */
void nvtx_observe(const struct event *event);

/* For exit in a signal handler. If this thread was inside the profiler, it may hold that one's
 * locks, so nothing more is emitted. */
void nvtx_abandon(void);
