/* Follows the forward and backward passes of one account. Its clock ticks once for each allocation.
 * One thread at a time. */
#pragma once

#include "trace/categories/makers.h"

/* Starts zeroed. */
struct passes {
    uint64_t tick;
    uint64_t round;      /* forward passes begun; where there are no modules, backward passes */
    uint64_t round_tick; /* when this one began */
    bool in_forward, in_backward;
    uint64_t backward_round; /* the round of the latest backward pass, plus one; or 0 */
    uint64_t forward_tick;   /* of the latest allocation in a forward pass */
    uint64_t ended_tick;     /* when the latest backward pass ended */
    uint32_t caller_tid;     /* the thread that runs the forward pass, and waits in backward() */
    uint32_t autograd_tid;
};

void passes_note_alloc(struct passes *passes, enum maker maker, uint32_t tid);

/* Returns whether the backward pass made this free. */
bool passes_note_free(struct passes *passes, uint32_t tid);

/* On the CPU, or with autograd's threads off, a free doesn't show that backward() has returned. */
static inline bool passes_share_a_thread(const struct passes *passes)
{
    return passes->caller_tid == passes->autograd_tid;
}
