/* The first of the two replays behind spikes.h: measures each step's peak, and picks the lines that
 * the second will leave out. Private to this folder. */
#pragma once

#include "tools/analysis/spikes/spikes.h"

static inline bool is_short_lived(const struct record *record, uint64_t short_age)
{
    return record->kind <= RECORD_FREE && record->age <= short_age;
}

/* A running maximum, to be closed at each boundary and at the end. */
struct running_max {
    struct high high;
    uint64_t open_bytes;
};

static inline void high_raise(struct running_max *rising, uint64_t bytes)
{
    rising->open_bytes = max_u64(rising->open_bytes, bytes);
}

static inline void high_close(struct running_max *rising, bool whole_step)
{
    rising->high.run_bytes = max_u64(rising->high.run_bytes, rising->open_bytes);
    if (whole_step)
        rising->high.step_bytes = max_u64(rising->high.step_bytes, rising->open_bytes);
    rising->open_bytes = 0;
}

/* Cuts a replay into intervals, and says which are whole steps. Without steps, all of it is one. */
struct step_cursor {
    bool has_steps;
    bool intact; /* no summary has come since the last step boundary */
};

/* Whether the record, or the NULL after the last, ends an interval. */
bool ends_interval(struct step_cursor *cursor, const struct record *record, bool *whole_step);
struct step_cursor step_cursor_of(const struct history *history);

/* Fills in `high`, `floor`, and the `line` and `at_high_bytes` of the likeliest lines. `accounts`
 * has an entry for each of the ledger's. */
void spikes_rank(struct by_line *by_line, struct history *history, uint64_t short_age,
                 struct account_spikes *accounts);
