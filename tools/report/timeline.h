/* An account's bytes over time, in a bounded number of samples. Every sample is a state that the
 * account really was in. To thin them, time is cut into equal stretches, and each keeps only its
 * last state and those in which a total was highest or lowest, so no peak is ever lost. */
#pragma once

#include <stdbool.h>

#include "tools/alloc.h"
#include "trace/event.h"

enum {
    TIMELINE_SAMPLES = 1 << 15, /* some 25 for each pixel of a wide chart */
    TIMELINE_PARTS = OWNERS,
};

enum total { TOTAL_USED, TOTAL_LIVE, TOTAL_HELD, TOTALS };

struct state {
    uint64_t t_ns;
    uint64_t totals[TOTALS];
    uint64_t driver_bytes;          /* LEVEL_DRIVER */
    uint64_t parts[TIMELINE_PARTS]; /* of TOTAL_USED: by owner, or by line */
};

/* Starts zeroed; the owner frees `samples.items`. */
struct timeline {
    ARRAY_OF(struct state) samples;
    unsigned shift; /* a stretch is 2^this nanoseconds */
    bool thinned;
    size_t settled; /* the samples before this one are thin enough for `shift` */
};

/* Times must not go back. */
void timeline_add(struct timeline *timeline, const struct state *state);

/* For a peak that came between two summaries: the state lasts for no time at all. */
void timeline_insert(struct timeline *timeline, const struct state *state);

/* `limit` is at least TIMELINE_FEWEST. */
enum { TIMELINE_FEWEST = 16 };
void timeline_thin(struct timeline *timeline, size_t limit);

uint64_t timeline_highest(const struct timeline *timeline, enum total total);
