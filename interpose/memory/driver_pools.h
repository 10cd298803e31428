/* Tracks the memory reserved by the driver's stream-ordered pools and by graphs. The driver doesn't
 * report changes, so we poll after calls that can cause one, and record the difference as held
 * memory. Call with no lock held. */
#pragma once

#include "interpose/core/allocations.h"

/* `what` gives the pool's device and kind of memory. */
void driver_pools_watch(CUmemoryPool pool, const struct allocation *what);
void driver_pools_poll(void);

/* Before cuMemPoolDestroy: stops polling, and records the pool's memory as released. */
void driver_pools_forget(CUmemoryPool pool);

void driver_pools_poll_graphs(int device);

void driver_pools_atfork_child(void);
