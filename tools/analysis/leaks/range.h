/* Follows between what numbers of blocks a stack moves, up to its last allocation. The caller owns
 * the state. */
#pragma once

#include "tools/analysis/leaks/staircase.h"

/* Starts zeroed, but for `of_lows`. The owner frees `highs.gains.items`. */
struct range {
    bool of_lows; /* every fall is seen, so only what falls leave counts, which varies less */
    struct staircase highs; /* the most blocks so far */
    uint64_t last_low;      /* what its latest fall left */
    uint64_t width;         /* the furthest that it has been below its high */
    double longest_rise;    /* in ticks, from one fall to the next */

    /* Private. */
    double rise_tick; /* when the present rise began */
};

/* For an allocation that takes the stack from `was` to `is`. The one before it left `kept`. */
void range_follow(struct range *range, struct amount kept, struct amount was, struct amount is,
                  double tick);
