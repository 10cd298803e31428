/* The steps that a replay of swapping went through, and the choice of a typical one. A run can have
 * several kinds, as when a micro-batch is learned before the optimizer step that contains it. One
 * thread at a time. */
#pragma once

#include <stdint.h>

#include "tools/alloc.h"

struct swap_sample {
    uint64_t t_ns; /* since the step began */
    uint64_t live_bytes, device_bytes;
};

/* One step, once the schedule has settled. */
struct swap_step {
    uint64_t profile, ops; /* which kind it is, by swap_status's `profiles` and `length` */
    uint64_t start_ns, ns;
    uint64_t recorded_ns; /* what it took in the trace */
    uint64_t out_bytes, in_bytes;
    uint64_t zero_copy_bytes; /* accessed on the host */
    uint64_t waits;           /* device synchronisations */
    ARRAY_OF(struct swap_sample) curve;
};

typedef ARRAY_OF(struct swap_step) swap_steps;

/* The median step of one kind: that which covers the most ops, or a later and much longer one. No
 * limit changes that choice. All zero if there is none. Frees the others. `last_ops` is the length
 * of the last step that was learned. Sets `*doubt` if the step isn't all that the program repeats.
 */
struct swap_step swap_steps_take_typical(swap_steps *steps, uint64_t last_ops, const char **doubt);
