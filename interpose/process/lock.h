/* The shim's locks: a spin lock for each device in use. "The shim's lock" is all of them together.
 * Events are recorded under them, so the trace has each device's in their true order.
 *
 *   State                                                       Read under    Written under
 *   a device's accounts, its contexts' pools, routers, fences   that          that
 *   and users, and the entries of its pooled blocks             device's      device's
 *   all else: the list of contexts, their peers, captures,      any one       all
 *   pinned memory, and which addresses the driver has given
 *
 * Only pooled allocations, frees and pointer queries take a single lock. Whatever drops it and
 * calls shim_lock comes back with all, and may touch anything from then on.
 * Devices with peer access share a lock, since a free on one waits for the other or fences it.
 *
 * None is held across a driver call that can wait for the device, or across a stack walk (rule 5:
 * no new way to hang). Only swapping waits under them, for a bounded time: see
 * interpose/swap/drain.c.
 * Lock order: a device's `lifetime`, then these by rising index, then the recorder's own. A thread
 * that has a single one drops it before it takes another. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/macros.h"
#include "trace/event.h"

/* It is held for tens of nanoseconds, so waiters poll and unlocking is a plain store. A mutex,
 * which must look for sleepers to wake, would double the atomic instructions of a cache hit. */
struct spin_lock {
    /* The holder's `shim_holds_lock`, or NULL. It has a cache line to itself. */
    _Alignas(CACHE_LINE_BYTES) const volatile void *_Atomic holder;
};

extern HIDDEN struct shim_locks {
    struct spin_lock locks[MAX_DEVICES];
    unsigned last;                 /* the highest index in use */
    uint8_t index_of[MAX_DEVICES]; /* by device */
    bool has_had_context[MAX_DEVICES];
} shim_locks;

/* A thread called exit from within a call of the shim's, and will never finish that call. */
extern HIDDEN atomic_bool shim_is_abandoned;

/* What this thread holds that other calls wait for. */
extern THREAD_LOCAL volatile bool shim_holds_lock; /* or is about to */
extern THREAD_LOCAL volatile int shim_holds;       /* uses of a context, and `lifetime` locks */
extern THREAD_LOCAL bool shim_holds_all;
extern THREAD_LOCAL struct spin_lock *shim_single_lock; /* that it has, or last had */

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

/* Takes every device's lock. */
void shim_lock(void);

void shim_lock_contended(void);
void shim_unlock_all(void);

/* Takes a single lock, which is enough to find out whose is needed. It is the thread's last, since
 * most threads keep to one device. */
static inline void shim_lock_any(void)
{
    const volatile void *nobody = NULL;
    shim_holds_lock = true;
    atomic_signal_fence(memory_order_seq_cst);
    if (UNLIKELY(!atomic_compare_exchange_strong_explicit(&shim_single_lock->holder, &nobody,
                                                          &shim_holds_lock, memory_order_acquire,
                                                          memory_order_relaxed)))
        shim_lock_contended();
}

/* Drops whatever the thread has: one lock or all. */
static inline void shim_unlock(void)
{
    if (UNLIKELY(shim_holds_all))
        shim_unlock_all();
    else
        atomic_store_explicit(&shim_single_lock->holder, NULL, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst);
    shim_holds_lock = false;
}

/* Whether what the thread holds guards the device. NO_DEVICE, as for pinned memory, needs all. */
static inline bool shim_lock_covers(int device)
{
    return LIKELY(shim_locks.last == 0) || shim_holds_all ||
           (device != NO_DEVICE &&
            &shim_locks.locks[shim_locks.index_of[device]] == shim_single_lock);
}

/* Drops what the thread holds, and takes what guarded the device just now. Check again afterwards.
 */
void shim_lock_switch(int device);

/* Trades what the thread holds, if that isn't enough, for the device's lock. */
static inline void shim_lock_cover(int device)
{
    while (UNLIKELY(!shim_lock_covers(device)))
        shim_lock_switch(device);
}

/* Under all locks. Until its first context a device is under the first lock. */
void shim_locks_add(int device);
void shim_locks_merge(int device, int other);

/* Drops the lock for a moment and takes all, for a caller that polls for another thread to finish a
 * driver call. Those waits are rare, so the common paths have no one to wake. False once the shim
 * is abandoned, since that thread may never finish. */
bool shim_pause(void);

/* For a thread that will never finish the call that it is in, and may hold any of the locks. Before
 * another thread can see what it left half done, `shim_is_abandoned` is set and `drop_state` runs
 * under all locks. That may be on any thread, and more than once. This waits a second at most. */
void shim_lock_abandon(void (*drop_state)(void));

void shim_lock_atfork_child(void);
