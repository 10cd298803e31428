/* Charges the driver's own memory to the objects and call stacks that took it, and records each
 * change as an EVENT_CODE or EVENT_CODE_FREE. Under the shim's lock.
 *
 * The driver carves streams and graphs from slabs that it keeps when they are destroyed. So an
 * object is charged its share of the slabs, and what no live object has is VIA_POOL. Otherwise a
 * leak would be blamed on whichever line happened to need a new slab. */
#pragma once

#include "interpose/core/state/context.h"
#include "interpose/process/call.h"

/* The driver grew by `bytes` in `call`, which made the object `handle`; 0 if it made none. */
void driver_objects_add(struct context *context, const struct call *call, enum via via,
                        uintptr_t handle, uint64_t bytes);

/* The object is being destroyed: its charge, if it has one, becomes VIA_POOL. */
void driver_objects_remove(uintptr_t handle);

/* The driver gave back `bytes` of this kind. */
void driver_objects_release(struct context *context, enum via via, uint64_t bytes);

/* The device's charges add up to `bytes` more than the driver has. */
void driver_objects_take_back(int device, uint64_t bytes);

void driver_objects_teardown(struct context *context);
void driver_objects_atfork_child(void);
