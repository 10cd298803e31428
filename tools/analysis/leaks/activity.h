/* When the stacks that free blocks ran, which tells where a program's loops are. Every window is
 * held against all of them, so their number is bounded. Keeps no state. */
#pragma once

#include <stdint.h>

#include "tools/alloc.h"

/* One series; or, where there are thousands, some that began and ended at about the same time. They
 * then have the ticks of the one that freed most. */
struct activity {
    double first_tick, last_tick; /* of its allocations */
    uint64_t most_frees;          /* of any one of them */
    uint64_t in_use_frees;        /* of all that are stacks' memory in use */
};

typedef ARRAY_OF(struct activity) activities;

/* Leaves 4,096 at most. */
void activities_merge(activities *all);
