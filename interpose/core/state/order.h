/* Orders device work on a freed block before its reuse. A free either calls cuCtxSynchronize or is
 * deferred: a fence (cuCtxRecordEvent) marks the work so far, and before reuse a barrier
 * (cuCtxWaitEvent) makes later work wait for it. Under the shim's lock unless noted. */
#pragma once

#include "interpose/core/state/context.h"

/* Waits for every context that can reach the memory of `owner`, or for all if that is NULL. Drops
 * the lock and takes the same again, and `owner` may be gone afterwards. False if it couldn't: a
 * capture is open, a context is closing or the device has faulted. `current` is the thread's
 * context. */
bool order_wait(struct context *owner, CUcontext current);

/* An event in that context, or NULL. Doesn't wait. */
CUevent order_make_event(CUcontext handle);

/* An event for the context's `fence`; NULL if frees wait instead. Call with no lock held. */
CUevent order_make_fence(CUcontext handle);

/* Whether a deferred free's block may be reused while earlier work runs. Not under the defaults,
 * where only a free that can't wait is deferred: its fence may come late, cover a kernel that waits
 * for later work, and so deadlock a barrier (rule 5, no new way to hang). */
bool order_allows_barriers(void);

/* Notes that a block of `owner` was freed without a wait. False if the free must wait after all. */
bool order_defer(struct context *owner);

/* The same, even if `owner` is shared: for a free that can't wait, such as one during a capture. */
bool order_defer_always(struct context *owner);

/* Call before another context uses the memory of `owner`. Holding that context behind a fence could
 * deadlock, since the fenced kernel may be waiting for it, as in a collective. So this makes the
 * wait that earlier frees left out, and later ones wait as under `sync`. May drop the lock. */
void order_share(struct context *owner);

/* Records the context's fence if a deferred free isn't covered yet. Not during a capture. */
CUresult order_record_fence(struct context *context);

/* The same, unless a capture is open. Returns whether the fence covers every deferred free. */
bool order_is_fenced(struct context *context);

/* Blocks the host until the context's fence has passed. Drops the lock. */
bool order_wait_for_fence(struct context *context);

/* cuCtxWaitEvent: makes later work in the contexts that can reach the memory of `owner`, and in no
 * others, wait for the work that came before such frees. */
CUresult order_barrier(struct context *owner);

extern atomic_bool frees_were_deferred; /* ever, in any context */
extern atomic_bool frees_need_fence;
void order_fence_frees(void);

/* Call before putting work on a stream, with no lock held. The fence must not cover work queued
 * after the free: it may be waiting for work that the barrier would hold back. */
static inline void order_before_launch(void)
{
    if (UNLIKELY(atomic_load_explicit(&frees_need_fence, memory_order_relaxed)))
        order_fence_frees();
}
