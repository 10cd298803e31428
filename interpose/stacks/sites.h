/* A process-wide cache from a return address to its unwind rule and the role of its code. Any
 * thread may call.
 *
 * The sites lock guards this and all other shared state in stacks/. Its holder may wait for malloc
 * and the file system, but never for the dynamic loader, the GIL or the device. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "interpose/stacks/frame_rule.h"
#include "interpose/stacks/roles.h"

struct code_site {
    struct frame_rule rule;
    struct role role;
};

/* Incremented when a library is unloaded and after fork. Per-thread caches are then stale. */
extern _Atomic uint32_t sites_epoch;

/* While locked, the thread can't be cancelled; unlocking restores errno. False, with nothing
 * locked, if a signal handler interrupted the holder and the state may be half updated. */
bool sites_lock(void);
void sites_unlock(void);

/* For an exit from a signal handler during a walk: other threads go on, without stacks. */
void sites_abandon(void);

/* False if the host is out of memory or file descriptors. Takes the lock. */
bool sites_find(uintptr_t return_address, struct code_site *site);

/* The image that `sites_find` placed the address in, or NULL. Call with the lock held. */
const struct image *sites_image(uintptr_t return_address);

/* For a forked child, whatever other threads of its parent were doing. */
void sites_atfork_child(void);
