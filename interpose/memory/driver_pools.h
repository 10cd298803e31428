/* What the driver's own pools and graphs hold. It doesn't say when that changes, so we ask after
 * the calls that can change it, and record the difference as held. Call with no lock held. */
#pragma once

#include "interpose/core/allocations.h"

/* `what` gives the pool's device and kind of memory. */
void reserved_watch_pool(CUmemoryPool pool, const struct allocation *what);
void reserved_poll_pools(void);

/* Around cuMemPoolDestroy: stops asking, and records the pool's memory as released. */
void reserved_forget_pool(CUmemoryPool pool);

void reserved_poll_graphs(int device);

void reserved_forget_parent(void);
