/* What the process knows of each return address that a walk has met. Any thread may call.
 *
 * The sites lock guards this and the rest of the stack code's shared state. Its holder waits for
 * nothing but malloc and the file system: not for the loader, the GIL or the device. */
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

/* Changes whenever what a thread remembers of addresses or catalog ids may no longer hold. */
extern _Atomic uint32_t sites_epoch;

/* Between them the thread can't be cancelled, and errno ends as it was. False, with nothing
 * locked, if what the lock guards may be half changed. */
bool sites_lock(void);
void sites_unlock(void);

/* For a thread that ends the process from within a walk: lets the others go on, without stacks. */
void sites_abandon(void);

/* False if the host lacks the memory or a descriptor to find out just now. Takes the lock. */
bool sites_find(uintptr_t return_address, struct code_site *site);

/* The image that `sites_find` placed the address in, or NULL. Call with the lock held. */
const struct image *sites_image(uintptr_t return_address);

/* For a forked child, whatever other threads of its parent were doing. */
void sites_atfork_child(void);
