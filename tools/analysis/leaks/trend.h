/* Whether a line's live bytes keep growing, judged from samples of them. Pure arithmetic. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "trace/ledger.h"

enum {
    MIN_SAMPLES = 4,   /* three rises */
    MAX_SAMPLES = 128, /* every pair of them is compared */
};

struct series {
    const uint64_t *bytes;
    const double *at; /* where each was taken, never going back: in steps, time or allocations */
    size_t count;
    bool gains_blocks; /* it has more blocks at the end, not only larger ones */
};

/* Samples `first` to the last show growth that hasn't levelled off. */
bool trend_grows(const struct series *series, size_t *first);

/* The recent growth for each unit of `at`, of a series that grows from `first`. */
double trend_rate(const struct series *series, size_t first);

/* Follows a line at every step, for blocks that pile up and then go all at once. Starts zeroed. */
struct bursts {
    uint64_t count;
    uint64_t other_drops;
    uint64_t most_bytes;              /* that one burst freed */
    double piled_bytes, piling_ticks; /* before all bursts together */

    /* The latest run of ticks at each of which it gained blocks: after `from_tick`, to `to_tick`.
     */
    struct climb {
        uint64_t from_tick, to_tick, from_bytes;
    } climb;

    /* Private. */
    struct amount last;
    uint64_t rises, risen_bytes, base_bytes, base_tick;
};

/* What the line has at `tick`. Ticks at which it hasn't changed may be left out. */
void bursts_note(struct bursts *bursts, uint64_t tick, struct amount live);

/* The bytes a tick of a climb that is too long to be a one-off and lasts to `last_tick`; else 0.
 * It shows growth that began too late for the samples. */
double bursts_final_climb(const struct bursts *bursts, uint64_t last_tick);
