/* Finds how each tensor grows with the batch: not at all, in proportion, or with its square. It
 * compares the largest steps of two runs, or the smallest and largest of one. Call from the main
 * thread. */
#pragma once

#include "tools/analysis/fit/recording.h"

enum { POWERS = 3 };

enum unit {
    UNIT_BATCH,
    UNIT_LENGTH,  /* a dimension after the first */
    UNIT_PERCENT, /* of the largest recorded step, where its size is unknown */
};

struct growth_model {
    enum unit unit;
    uint64_t recorded;  /* the largest step, in that unit */
    uint64_t sequences; /* with UNIT_LENGTH: how many have that length, or 0 if unknown */
    double ratio;       /* of the largest step to the other that it was compared with */
    struct recorded_extent example; /* the shape that gave the size, if one did */
    const char *flaw; /* why there is no answer, and what to record instead; or NULL */
};

/* Sets the power and the stretch of each of `large`'s slots. `small` may be the same recording. The
 * batches are those that the user stated, or 0. */
struct growth_model growth_find(struct recording *large, uint64_t large_batch,
                                const struct recording *small, uint64_t small_batch);
