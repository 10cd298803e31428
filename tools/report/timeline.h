/* Downsamples an account's bytes over time. Time is cut into equal buckets, and each keeps only its
 * last sample and those in which a total was highest or lowest. So every sample is a state that the
 * account really was in, and no peak is lost. One thread at a time. */
#pragma once

#include <stdbool.h>

#include "tools/alloc.h"
#include "trace/event.h"

enum {
    TIMELINE_SAMPLES = 1 << 15, /* some 25 for each pixel of a wide chart */
    TIMELINE_PARTS = OWNERS,
};

enum total { TOTAL_USED, TOTAL_LIVE, TOTAL_HELD, TOTALS };

struct sample {
    uint64_t t_ns;
    uint64_t totals[TOTALS];
    uint64_t driver_bytes;          /* LEVEL_DRIVER */
    uint64_t parts[TIMELINE_PARTS]; /* of TOTAL_USED: by owner, line or category */
};

/* Starts zeroed; the owner frees `samples.items`. */
struct timeline {
    ARRAY_OF(struct sample) samples;
    unsigned shift; /* a bucket is 2^this nanoseconds */
    bool thinned;
    size_t thinned_count; /* how many of the samples are already thinned for `shift` */
};

/* Times must not go back. */
void timeline_add(struct timeline *timeline, const struct sample *state);

/* For a peak that came between two summaries: the state lasts for no time at all. */
void timeline_insert(struct timeline *timeline, const struct sample *state);

/* `limit` is at least TIMELINE_FEWEST. */
enum { TIMELINE_FEWEST = 16 };
void timeline_thin(struct timeline *timeline, size_t limit);

uint64_t timeline_highest(const struct timeline *timeline, enum total total);
