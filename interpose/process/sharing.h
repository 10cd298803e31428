/* Whether this process may share device memory with other processes, GPUs or network cards. Such
 * code expects each block to be a cuMemAlloc allocation, so from then on MEMPOOL_POOL=auto puts no
 * new block in the arena. Any thread may call. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/macros.h"

extern HIDDEN atomic_bool sharing_seen;

static inline bool sharing_is_possible(void)
{
    return atomic_load_explicit(&sharing_seen, memory_order_relaxed);
}

extern atomic_bool sharing_has_nccl; /* NCCL has allocated memory */

/* `reason` completes "because the process has ...", for the debug log. */
void sharing_note(const char *reason);

/* How many libraries are loaded; 0 if that is unknown. Takes no lock. */
unsigned sharing_library_count(void);

/* Notices MPI, UCX, verbs and similar libraries, however they were loaded. Reads a file
 * after a dlopen, so a common path calls it with no lock held. */
void sharing_poll_libraries(uint64_t now_ns);
