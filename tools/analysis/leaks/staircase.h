/* An amount that only rises over a run, in bounded memory. The owner frees `gains.items`. */
#pragma once

#include "tools/alloc.h"
#include "trace/read/reader.h"

/* From `tick` on, at least this much stayed. */
struct gain {
    double tick;
    struct amount total;
};

struct staircase {
    ARRAY_OF(struct gain) gains;
    /* In ticks, the longest that anything stayed and was then given back. A younger gain proves
     * nothing yet, unless the floor has since risen by twice its deepest fall. */
    double longest_stay;
    uint64_t deepest_fall; /* of a floor, in its own unit */
};

void staircase_add(struct staircase *stairs, struct gain gain);

/* How many of its gains came by `tick`, and the total of the last of those. */
static inline size_t gains_by(const struct staircase *stairs, double tick)
{
    return PARTITION_POINT(i, stairs->gains.count, stairs->gains.items[i].tick <= tick);
}

static inline struct amount total_by(const struct staircase *stairs, double tick)
{
    size_t count = gains_by(stairs, tick);
    return count ? stairs->gains.items[count - 1].total : (struct amount){0};
}
