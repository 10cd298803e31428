/* MEMPOOL_NVTX_SCOPES: the program's own NVTX ranges as scopes. These two are for our dlsym,
 * through which NVTX looks for a profiler. Any thread may call. */
#pragma once

#include <stdbool.h>

/* Whether the look-up of this name should go to `nvtx_scopes_lookup`. */
bool nvtx_scopes_wants(const char *name);

/* Stands in for dlsym: gives an entry point that starts the profiler, then puts us in front of it.
 */
void *nvtx_scopes_lookup(void *handle, const char *name);
