/* Predicts a job's step time under a memory limit, by running its workload through the shim's own
 * swapping arena over swap_machine.h. Keeps no state between calls. */
#pragma once

#include "base/options.h"
#include "tools/replay/swap_steps.h"
#include "tools/replay/swap_workload.h"

struct swap_prediction {
    uint64_t refused_bytes; /* the request that didn't fit, or 0 */
    uint64_t peak_live_bytes, peak_held_bytes, peak_host_bytes;
    struct swap_step step; /* of 0 ns if no whole step follows a profiled one */
    const char *doubt;     /* why that may not be the program's step, or NULL */
};

/* `options->swap` must be SWAP_AUTO, and the workload have a link. Free `step.curve.items`. */
struct swap_prediction swap_predict(const struct swap_workload *workload,
                                    const struct options *options);
