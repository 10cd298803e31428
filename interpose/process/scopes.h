/* Each thread's nest of named scopes. Takes no lock and starts nothing, so any thread may call at
 * any time, before the first CUDA call too. */
#pragma once

#include <stdint.h>

/* Copies the name. Past the limits of depth and number, the scope around it stays current. */
void scope_push(const char *name);

/* Does nothing outside any scope. */
void scope_pop(void);

/* The catalog's id for the innermost scope, or 0. */
uint32_t scope_current(void);

/* For a forked child, which stays in its scopes but has a new catalog. */
void scopes_atfork_child(void);
