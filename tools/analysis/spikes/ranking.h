/* The first replay of tools/analysis/spikes/spikes.h: how high memory goes, and which lines are
 * worth the second. */
#pragma once

#include "tools/analysis/spikes/spikes.h"

static inline bool is_short_lived(const struct record *record, uint64_t short_age)
{
    return record->kind <= RECORD_FREE && record->age <= short_age;
}

/* A running maximum, to be closed at each boundary and at the end. */
struct rising_high {
    struct high high;
    uint64_t open_bytes;
};

static inline void high_raise(struct rising_high *rising, uint64_t bytes)
{
    rising->open_bytes = max_u64(rising->open_bytes, bytes);
}

static inline void high_close(struct rising_high *rising, bool whole_step)
{
    rising->high.run_bytes = max_u64(rising->high.run_bytes, rising->open_bytes);
    if (whole_step)
        rising->high.step_bytes = max_u64(rising->high.step_bytes, rising->open_bytes);
    rising->open_bytes = 0;
}

/* Cuts a replay into stretches, and says which are whole steps. Without any, all of it is one. */
struct stretches {
    bool has_steps;
    bool intact; /* since a boundary */
};

/* Whether the record, or the NULL after the last, ends a stretch. */
bool stretch_ends(struct stretches *stretches, const struct record *record, bool *whole_step);
struct stretches stretches_of(const struct history *history);

/* Fills in `high`, `floor`, and the `line` and `at_high_bytes` of the likeliest lines. `accounts`
 * has an entry for each of the ledger's. */
void spikes_rank(struct by_line *by_line, struct history *history, uint64_t short_age,
                 struct account_spikes *accounts);
