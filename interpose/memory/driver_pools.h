/* Tracks the memory reserved by the driver's stream-ordered pools and by graphs. The driver doesn't
 * report changes, so we poll after calls that can cause one, and record the difference as held
 * memory. Call with no lock held. */
#pragma once

#include "interpose/core/allocations.h"

/* `what` gives the pool's device and kind of memory. */
void driver_pools_watch(CUmemoryPool pool, const struct allocation *what);
bool driver_pools_exist(void);
void driver_pools_poll(void);

/* Stops polling the pool, records its memory as released, and calls `destroy`. */
CUresult driver_pools_destroy(CUresult (*destroy)(CUmemoryPool), CUmemoryPool pool);

/* Set before a graph's launch, which may make the driver reserve memory for it. */
extern atomic_bool driver_pools_have_graphs;

void driver_pools_poll_graphs(int device);

void driver_pools_atfork_child(void);
