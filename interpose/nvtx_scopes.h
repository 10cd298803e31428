/* MEMPOOL_NVTX_SCOPES: turns the program's own NVTX ranges into scopes. Our dlsym calls these when
 * NVTX looks for a profiler's entry point. Any thread may call. */
#pragma once

#include <stdbool.h>

/* Whether the look-up of this name should go to `nvtx_scopes_lookup`. */
bool nvtx_scopes_wants(const char *name);

/* Replaces dlsym: returns an entry point that starts the profiler, then wraps its handlers. */
void *nvtx_scopes_lookup(void *handle, const char *name);
