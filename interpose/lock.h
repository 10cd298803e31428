/* The shim's one lock. It guards contexts, devices, pools and the table of allocations, and events
 * are recorded under it, which is what makes the trace's order true.
 *
 * It is never held across a driver call that can wait, or across a stack walk (rule 5).
 * Lock order: a device's `lifetime`, then this lock, then the recorder's own. */
#pragma once

#include <pthread.h>

extern pthread_mutex_t shim_mutex;

static inline void shim_lock(void)
{
    pthread_mutex_lock(&shim_mutex);
}

static inline void shim_unlock(void)
{
    pthread_mutex_unlock(&shim_mutex);
}

/* Drops the lock for a moment, for a caller that polls for another thread to finish a driver call.
 * Those waits are rare, so the common paths have no one to wake. */
void shim_pause(void);

void shim_lock_forget_parent(void);
