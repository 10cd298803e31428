/* The run's progress, as leak detection measures it. A tick is an allocation, a step mark, or a
 * rise in the driver's memory, so pauses and a slow machine don't distort a trend. The clock turns
 * ticks into time and steps, in bounded memory. One thread at a time. */
#pragma once

#include "tools/analysis/history/history.h"

/* Each field counts from the start of the trace. */
struct instant {
    double tick, t_ns, steps;
    double frees;
    double tensor_high_bytes; /* the most that tensors and cuMemAllocAsync's blocks have had */
    double unseen; /* not from the start: the ticks just before this one that a summary skipped */
};

/* Starts zeroed, but for `steps`. The owner frees `samples.items`. */
struct run_clock {
    const struct steps *steps;
    struct instant now;                     /* after a replay, the last tick */
    double first_step_tick, last_step_tick; /* of the step boundaries */

    /* Private. */
    ARRAY_OF(struct instant) samples;
    double stride, frees;
};

/* For each record of a replay. */
void clock_advance(struct run_clock *clock, const struct record *record);

/* Exact in a short trace, and interpolated in a long one. */
struct instant clock_at(const struct run_clock *clock, double tick);
