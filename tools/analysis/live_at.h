/* What was live at a chosen time, for `peak --at TIME`. A summary stretch shows only some moments,
 * so this is the last one that the trace has at or before that time. One thread at a time. */
#pragma once

#include "tools/alloc.h"
#include "trace/read/reader.h"

#define AT_THE_END ((uint64_t)INT64_MAX)

/* Starts zeroed, but for `wanted_ns`. */
struct live_at {
    uint64_t wanted_ns; /* on the trace's clock, or AT_THE_END */
    uint64_t shown_ns;  /* after live_at_conclude; earlier if the trace lacks the wanted moment */

    /* Private. */
    uint64_t steps, unmatched;
    ARRAY_OF(struct moment) accounts;
    ARRAY_OF(struct amount) sites, parts;
};

void live_at_observe(struct live_at *at, const struct ledger *ledger, enum item_kind kind,
                     const struct item *item);

/* After the last item: puts that moment in place of the ledger's peaks, so that whatever describes
 * a peak describes it. Frees what `at` holds. */
void live_at_conclude(struct live_at *at, const struct trace *trace);
