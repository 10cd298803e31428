/* Moves the arenas' chunks to the host and back. They keep their addresses, so pointers and CUDA
 * graphs stay valid, and the pools know nothing of it. Under the shim's lock, with the process
 * quiesced; the lock is kept while the bytes move. */
#pragma once

#include "base/control/pause.h"

/* A callback, set once another process maps an arena block: visits each such block, freed or not.
 */
extern void (*evict_visit_imported)(void (*visit)(uint64_t addr, uint64_t bytes));

/* Moves every chunk that nothing else has mapped. If the host can't take them all, or a copy fails,
 * nothing moves. `why_kept` is REASON_NONE unless a chunk had to stay for another reason. */
struct pause_problem arenas_evict(enum pause_reason *why_kept);

/* Brings back every chunk, or none. May drop the lock while a context is closing. */
struct pause_problem arenas_restore(void);

/* Frees the host's copies after that. It is slow, so call it with no lock held. */
void arenas_free_host_copies(void);

void evict_atfork_child(void);
