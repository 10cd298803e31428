/* Keeps work on a freed block apart from its next owner's: by waiting, as the driver's free does,
 * or by a barrier on the device. Under the shim's lock unless noted. */
#pragma once

#include "interpose/core/context.h"

/* Waits for every context that can reach the memory of `owner`, or for all if that is NULL. Drops
 * the lock, and `owner` may be gone afterwards. False if it couldn't: a capture is open, a context
 * is closing or the device has faulted. `current` is the thread's context. */
bool order_wait(struct context *owner, CUcontext current);

/* An event in that context, or NULL. Doesn't wait. */
CUevent order_make_event(CUcontext handle);

/* An event for the context's `fence`; NULL if frees wait instead. Call with no lock held. */
CUevent order_make_fence(CUcontext handle);

/* Notes that a block of `owner` was freed without a wait. False if the free must wait after all. */
bool order_defer(struct context *owner);

/* The same, even if `owner` is shared: for a free that can't wait, such as one during a capture. */
bool order_defer_always(struct context *owner);

/* Call before another context uses the memory of `owner`. Holding that context behind a fence could
 * deadlock, since the fenced kernel may be waiting for it, as in a collective. So this makes the
 * wait that earlier frees left out, and later ones wait as under `sync`. May drop the lock. */
void order_share(struct context *owner);

/* Makes the context's `fence` cover those frees. Not during a capture. */
CUresult order_record_fence(struct context *context);

/* The same, if it can be done now. Returns whether `fence` covers every free so far. */
bool order_is_fenced(struct context *context);

/* Waits for the context's work that came before those frees. Drops the lock. */
bool order_wait_for_fence(struct context *context);

/* cuCtxWaitEvent: makes later work in the contexts that can reach the memory of `owner`, and in no
 * others, wait for the work that came before such frees. */
CUresult order_barrier(struct context *owner);

extern atomic_bool frees_were_deferred; /* ever, in any context */
extern atomic_bool frees_need_fence;
void order_fence_frees(void);

/* Call before a launch, with no lock held. The barrier must not cover a kernel launched after the
 * free: that kernel may be waiting for the work that the barrier would hold back. */
static inline void order_before_launch(void)
{
    if (UNLIKELY(atomic_load_explicit(&frees_need_fence, memory_order_relaxed)))
        order_fence_frees();
}
