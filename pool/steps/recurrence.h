/* Keeps statistics of the gaps between each symbol's occurrences, and picks the symbol that best
 * marks the start of a step. Private to repeat.c, which owns them. Memory is bounded: past some
 * thousands of symbols it keeps a sample, chosen by hash. */
#pragma once

#include "base/addr_map.h"
#include "pool/steps/repeat.h"

struct recurrence {
    struct addr_map symbols; /* the owner frees it with addr_map_clear */
    unsigned sample_bits;    /* only symbols with this many low zero bits are kept */
};

struct occurrence {
    uint64_t position; /* allocations before it */
    uint64_t freed_at; /* the position of the last free, plus one; 0 if there was none */
    uint64_t live_bytes;
    bool backward;
};

struct recurrence recurrence_empty(void);

/* `symbol` is a well-mixed hash. */
void recurrence_note(struct recurrence *recurrence, uint64_t symbol,
                     const struct occurrence *occurrence);

/* Picks the symbol to start each period with, among periods of `min_period` or more. `now` is the
 * sequence's end. */
bool recurrence_choose(const struct recurrence *recurrence, const struct occurrence *now,
                       uint64_t min_period, uint64_t *anchor, struct repeat_found *found);
