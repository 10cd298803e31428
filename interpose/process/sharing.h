/* Whether this process may share device memory with other processes, GPUs or network cards. Such
 * code expects each block to be a cuMemAlloc allocation, so from then on MEMPOOL_POOL=auto puts no
 * new block in the arena. Any thread may call. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/macros.h"

extern atomic_bool sharing_seen;
extern THREAD_LOCAL uint64_t sharing_next_poll_ns;

static inline bool sharing_is_possible(void)
{
    return atomic_load_explicit(&sharing_seen, memory_order_relaxed);
}

/* `reason` completes "because the process has ...", for the debug log. */
void sharing_note(const char *reason);

void sharing_check_libraries(uint64_t now_ns);

/* Notices MPI, UCX, verbs and their kin, however they were loaded. Call with no lock held. */
static inline void sharing_poll_libraries(uint64_t now_ns)
{
    if (UNLIKELY(now_ns >= sharing_next_poll_ns) && !sharing_is_possible())
        sharing_check_libraries(now_ns);
}
