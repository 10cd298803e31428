/* The private interface through which libmempool-host.so adds host allocations to the trace of
 * libmempool.so. Any thread may call, from inside malloc or free; errno may change. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/macros.h"

/* The smallest allocation to trace; UINT64_MAX if none is. Starts nothing. */
EXPORT uint64_t mempool_host_min_bytes(void);

/* Whether an allocation made from the code at `caller` is the program's, and can be traced. The
 * first one starts the trace. */
EXPORT bool mempool_host_wants(const void *caller);

/* A call that began at `start_ns` returned `addr`, which is 0 if it failed. */
EXPORT void mempool_host_alloc(uint64_t addr, uint64_t size, uint64_t start_ns);

/* Call before the block is really freed, so that the event precedes any reuse of its address. */
EXPORT void mempool_host_free(uint64_t addr, uint64_t size);
