/* The shim's lock, a spin lock. It guards contexts, devices, pools and the table of allocations,
 * and events are recorded under it, so the trace has them in their true order.
 *
 * It is never held across a driver call that can wait for the device, or across a stack walk (rule
 * 5: no new way to hang). Only swapping waits under it, for a bounded time: see
 * interpose/swap/drain.c.
 * Lock order: a device's `lifetime`, then this lock, then the recorder's own. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/macros.h"

/* It is held for tens of nanoseconds, so waiters poll and unlocking is a plain store. A mutex,
 * which must look for sleepers to wake, would double the atomic instructions of a cache hit. */
extern struct shim_lock_word {
    /* The holder's `shim_holds_lock`, or NULL. It has a cache line to itself. */
    _Alignas(CACHE_LINE_BYTES) const volatile void *_Atomic holder;
} shim_lock_word;

/* A thread called exit from within a call of the shim's, and will never finish that call. */
extern atomic_bool shim_is_abandoned;

/* What this thread holds that other calls wait for. */
extern THREAD_LOCAL volatile bool shim_holds_lock; /* or is about to */
extern THREAD_LOCAL volatile int shim_holds;       /* uses of a context, and `lifetime` locks */

/* Whether this call interrupted another of the shim's, from a signal handler or a profiler's
 * callback. Taking the lock would then deadlock. */
static inline bool shim_call_is_nested(void)
{
    return shim_holds_lock | shim_holds;
}

/* Whether the wrappers must give a call straight to the driver. */
static inline bool shim_is_bypassed(void)
{
    return shim_call_is_nested() || atomic_load_explicit(&shim_is_abandoned, memory_order_relaxed);
}

static inline bool shim_try_lock(void)
{
    const volatile void *nobody = NULL;
    return atomic_compare_exchange_strong_explicit(&shim_lock_word.holder, &nobody,
                                                   &shim_holds_lock, memory_order_acquire,
                                                   memory_order_relaxed);
}

void shim_lock_contended(void);

static inline void shim_lock(void)
{
    shim_holds_lock = true;
    atomic_signal_fence(memory_order_seq_cst);
    if (UNLIKELY(!shim_try_lock()))
        shim_lock_contended();
}

static inline void shim_unlock(void)
{
    atomic_store_explicit(&shim_lock_word.holder, NULL, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst);
    shim_holds_lock = false;
}

/* Drops the lock for a moment, for a caller that polls for another thread to finish a driver call.
 * Those waits are rare, so the common paths have no one to wake. False once the shim is abandoned,
 * since that thread may never finish. */
bool shim_pause(void);

/* Sets `shim_is_abandoned`, and returns with the lock held, whether or not the interrupted call had
 * it. */
void shim_lock_abandon(void);

void shim_lock_atfork_child(void);
