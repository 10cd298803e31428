/* Frees of arena blocks by a signal handler or a callback that interrupted the shim. Such a call
 * can't take the shim's lock, and the driver can't free the block, so it is queued. */
#pragma once

#include <stdatomic.h>

#include "base/macros.h"
#include "interpose/cuda/driver/driver.h"

/* What a nested call runs in place of the driver's `function`; mostly that function itself. Needs
 * no lock. */
void *nested_stand_in(void *function);

extern HIDDEN atomic_bool nested_frees_pending;
void nested_frees_drain(void);

/* Frees the queued blocks. Call with no lock held. */
static inline void nested_frees_collect(void)
{
    if (UNLIKELY(atomic_load_explicit(&nested_frees_pending, memory_order_relaxed)))
        nested_frees_drain();
}
