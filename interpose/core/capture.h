/* Which streams are capturing a graph (rule 8). Waiting for a context invalidates its captures in
 * every mode, so we never start a wait while one is open. Under the shim's lock unless noted. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "interpose/core/context.h"

extern atomic_uint open_captures; /* changes under the lock */

/* Needs no lock, but only under it does "no" stay true. */
static inline bool captures_are_open(void)
{
    return atomic_load_explicit(&open_captures, memory_order_relaxed) > 0;
}

/* These bracket a wait of ours. A capture that begins meanwhile lets it reach the driver first. */
void captures_hold_off(void);
void captures_allow(void);

void captures_teardown(const struct context *context);
void captures_atfork_child(void);

/* With no lock held. */

/* These bracket the call that begins a capture. The second returns that call's `status`. */
void capture_count_ahead(void);
CUresult capture_note_begun(CUstream stream, CUresult status);
void capture_note_ended(CUstream stream);

/* What we have counted, and what the driver says. */
bool capture_is_noted(CUstream stream);
bool capture_has_stopped(CUstream stream);
