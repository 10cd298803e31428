/* Tracks which streams are capturing a graph. cuCtxSynchronize and cuCtxRecordEvent invalidate a
 * capture in every mode, so while one is open, allocations and frees bypass the pool (rule 8).
 * Under the shim's lock unless noted. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/macros.h"
#include "interpose/core/state/context.h"

extern HIDDEN atomic_uint open_captures; /* changes under the lock */

/* Needs no lock, but a false result stays valid only under it. */
static inline bool captures_are_open(void)
{
    return atomic_load_explicit(&open_captures, memory_order_relaxed) > 0;
}

/* Call around our own cuCtxSynchronize: a new capture first lets it enter the driver. */
static inline void captures_hold_off(struct context *context)
{
    context->syncs_in_progress++;
    context->has_new_sync = true;
}

static inline void captures_allow(struct context *context)
{
    context->syncs_in_progress--;
}

void captures_teardown(const struct context *context);
void captures_atfork_child(void);

/* With no lock held. */

/* Call before and after cuStreamBeginCapture. The second returns that call's `status`. */
void capture_before_begin(void);
CUresult capture_after_begin(CUstream stream, CUresult status);
void capture_after_end(CUstream stream);

/* Whether we count the stream as capturing, and whether cuStreamIsCapturing says that it isn't. */
bool capture_is_tracked(CUstream stream);
bool capture_has_stopped(CUstream stream);
