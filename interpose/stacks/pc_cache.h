/* A process-wide cache from a return address to its unwind rule and the role of its code. Any
 * thread may call.
 *
 * The stacks lock guards this and all other shared state in stacks/. Its holder may wait for malloc
 * and the file system, but never for the dynamic loader, the GIL or the device. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/macros.h"
#include "interpose/stacks/frame_rule.h"
#include "interpose/stacks/roles.h"

struct pc_info {
    struct frame_rule rule;
    struct role role;
};

/* Incremented when a library is unloaded and after fork. Per-thread caches are then stale. */
extern HIDDEN _Atomic uint32_t stacks_epoch;

/* While locked, the thread can't be cancelled; unlocking restores errno. False, with nothing
 * locked, if a signal handler interrupted the holder and the state may be half updated. */
bool stacks_lock(void);
void stacks_unlock(void);

/* For an exit from a signal handler during a walk: other threads go on, without stacks. */
void stacks_abandon(void);

/* False if the host is out of memory or file descriptors. Takes the lock. */
bool pc_cache_find(uintptr_t return_address, struct pc_info *info);

/* The image that `pc_cache_find` placed the address in, or NULL. Call with the lock held. */
const struct image *pc_cache_image(uintptr_t return_address);

/* For a forked child, whatever other threads of its parent were doing. */
void pc_cache_atfork_child(void);
