/* The shim's one lock. It guards contexts, devices, pools and the table of allocations, and events
 * are recorded under it, which is what makes the trace's order true.
 *
 * It is never held across a driver call that can wait, or across a stack walk (rule 5).
 * Lock order: a device's `lifetime`, then this lock, then the recorder's own. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/macros.h"

/* It is held for tens of nanoseconds, so waiters poll and unlocking is a plain store. A mutex,
 * which must look for sleepers to wake, would double the atomic instructions of a cache hit. */
extern atomic_bool shim_is_locked;

void shim_lock_contended(void);

static inline void shim_lock(void)
{
    if (UNLIKELY(atomic_exchange_explicit(&shim_is_locked, true, memory_order_acquire)))
        shim_lock_contended();
}

static inline void shim_unlock(void)
{
    atomic_store_explicit(&shim_is_locked, false, memory_order_release);
}

/* Drops the lock for a moment, for a caller that polls for another thread to finish a driver call.
 * Those waits are rare, so the common paths have no one to wake. */
void shim_pause(void);
