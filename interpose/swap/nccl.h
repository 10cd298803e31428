/* Sees the buffers that are given to NCCL, whose kernels load their addresses from queues in
 * memory, so that all other blocks may move in the background. Only for MEMPOOL_SWAP=auto.
 *
 * The shim exports none of NCCL's names, which would change how every program binds them. It
 * redirects the callers' GOT slots, and gives up wherever a call could go around those. Any thread
 * may call, with no lock held unless stated. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Runs before each call that gives NCCL a buffer, with the arguments that may be addresses. */
typedef void nccl_observer(uint64_t first, uint64_t second);

/* Call before each of NCCL's allocations. It has no communicator before the first one returns, so
 * it can't have been given a buffer. */
void nccl_watch(nccl_observer *observer);

/* Call for each dlsym, at any time and whatever the options. */
void nccl_note_lookup(const char *symbol);

/* Call before each submission, since that may be NCCL's kernel: notices new ways to call it. */
void nccl_poll(void);

/* Whether NCCL may have a buffer that we didn't see. It never turns false. A lock may be held. */
bool nccl_is_unseen(void);
