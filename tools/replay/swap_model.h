/* Predicts a job's step time under a memory limit, by running its workload through the shim's own
 * swapping arena over swap_machine.h. Keeps no state between calls. */
#pragma once

#include "base/options.h"
#include "tools/replay/swap_workload.h"

struct swap_sample {
    uint64_t t_ns; /* since the step began */
    uint64_t live_bytes, device_bytes;
};

/* One step, once the schedule has settled. */
struct swap_step {
    uint64_t ns;
    uint64_t out_bytes, in_bytes;
    uint64_t zero_copy_bytes; /* accessed on the host */
    uint64_t waits;           /* device synchronisations */
    ARRAY_OF(struct swap_sample) curve;
};

struct swap_prediction {
    uint64_t refused_bytes; /* the request that didn't fit, or 0 */
    uint64_t peak_live_bytes, peak_held_bytes, peak_host_bytes;
    struct swap_step step; /* of 0 ns if no whole step follows the profiled one */
};

/* `options->swap` must be SWAP_AUTO, and the workload have a link. Free `step.curve.items`. */
struct swap_prediction swap_predict(const struct swap_workload *workload,
                                    const struct options *options);
