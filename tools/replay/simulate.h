/* Replays a sequence on the shim's own pool code, over a device that only counts. Any thread may
 * call. */
#pragma once

#include "base/options.h"
#include "tools/replay/sequence.h"

struct outcome {
    uint64_t allocs;
    uint64_t hits;
    uint64_t planned_allocs;
    uint64_t peak_live_bytes;
    uint64_t peak_held_bytes;
    uint64_t final_held_bytes;
    uint64_t driver_allocs;
    uint64_t driver_bytes;
    uint64_t refused_bytes;     /* the request that didn't fit, where the replay ended; or 0 */
    uint64_t least_limit_bytes; /* see simulate_and_find_limit */
};

struct outcome simulate(const struct sequence *sequence, const struct options *options);

/* Also finds, by bisection, a limit under which the sequence finishes and just below which it
 * doesn't; OPTION_UNLIMITED if the device is too small for it, or is under any limit. */
struct outcome simulate_and_find_limit(const struct sequence *sequence,
                                       const struct options *options);

/* For several devices or processes: counts add up, and peaks are the largest. */
void outcome_add(struct outcome *total, const struct outcome *part);
