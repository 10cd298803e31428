/* Finds the largest batch that fits, by replaying a recording with each tensor resized through a
 * model of PyTorch's allocator. So the peak is free to move to another moment, and fragmentation is
 * counted. Call from the main thread. */
#pragma once

#include "tools/analysis/fit/growth.h"

/* The memory of a run at one batch. */
struct need {
    uint64_t batch;
    uint64_t tensor_bytes[POWERS]; /* at the peak of their sum, by how they grow */
    uint64_t slack_bytes;          /* what the allocator reserves beyond that peak */
    uint64_t outside_bytes;        /* the context, libraries and the like */
};

struct fit {
    uint64_t size_bytes;
    struct growth_model model;
    struct need recorded;
    struct need largest; /* if not even 1 fits, that of 1 */
    bool fits;
};

/* `small` may be the same recording. There is no answer if the result's model has a flaw. */
struct fit fit_find(const struct recording *recording, const struct recording *small,
                    struct growth_model model, uint64_t size_bytes);

static inline uint64_t need_total(const struct need *need)
{
    return need->tensor_bytes[0] + need->tensor_bytes[1] + need->tensor_bytes[2] +
           need->slack_bytes + need->outside_bytes;
}
