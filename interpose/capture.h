/* Which streams are capturing a graph (rule 8). Waiting for a context invalidates its captures in
 * every mode, so we never start a wait while one is open. Under the shim's lock unless noted. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "interpose/context.h"

extern atomic_uint open_captures; /* changes under the lock */

/* Needs no lock, but only under it does "no" stay true. */
static inline bool captures_are_open(void)
{
    return atomic_load_explicit(&open_captures, memory_order_relaxed) > 0;
}

/* These bracket a wait of ours. A capture that begins meanwhile lets it reach the driver first. */
void captures_hold_off(void);
void captures_allow(void);

void captures_bury(const struct context *context);
void captures_forget_parent(void);
