/* What Nsight Systems shows, in the NVTX domain "mempool". Any thread may call. Without a profiler
 * `nvtx_is_on` is false, and callers skip the rest. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "trace/event.h"

enum nvtx_call { NVTX_ALLOC, NVTX_FREE, NVTX_GROW, NVTX_TRIM, NVTX_WAIT, NVTX_CALLS };

extern bool nvtx_is_on;

/* Looks for a profiler. Call once, on a thread of the program's: it may load a library. */
void nvtx_start(void);

/* A range around a call on this thread, with the size as its payload. */
void nvtx_push(enum nvtx_call call, uint64_t size);
void nvtx_pop(void);

/* Takes every event, in trace order: draws large blocks' lives and the live and held counters. */
void nvtx_observe(const struct event *event);
