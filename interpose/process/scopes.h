/* Each thread's stack of named scopes, which label its allocations in the trace. Lock-free and
 * starts nothing, so any thread may call at any time, even before the first CUDA call. */
#pragma once

#include <stdint.h>

/* Copies the name. Past the limits on depth and count, the enclosing scope stays current. */
void scope_push(const char *name);

/* Does nothing outside any scope. */
void scope_pop(void);

/* The catalog's id for the innermost scope, or 0. */
uint32_t scope_current(void);

/* For a forked child, which stays in its scopes but has a new catalog. */
void scopes_atfork_child(void);
