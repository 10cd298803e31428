/* What the driver's own pools and graphs hold. It doesn't say when that changes, so we ask after
 * the calls that can change it, and record the difference as held. Call with no lock held. */
#pragma once

#include "interpose/core/allocations.h"

/* `what` gives the pool's device and kind of memory. */
void driver_pools_watch(CUmemoryPool pool, const struct allocation *what);
void driver_pools_poll(void);

/* Around cuMemPoolDestroy: stops asking, and records the pool's memory as released. */
void driver_pools_forget(CUmemoryPool pool);

void driver_pools_poll_graphs(int device);

void driver_pools_atfork_child(void);
