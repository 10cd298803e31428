/* A ledger as lines, for the stretches of a trace that have no events, and back again.
 *
 * The writer applies every event to its ledger, always. To leave events out it writes a gap, then
 * summaries as it likes, and one snapshot before events resume or the trace ends:
 *
 *     events  gap  summary  summary  snapshot  [failure]  summary  snapshot(resume)  events
 *
 * Threads: as for the ledger. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "trace/ledger.h"
#include "trace/text.h"

enum gap_reason { GAP_LIMIT, GAP_STALL, GAP_PAUSE, GAP_REASONS };
extern const char *const gap_words[GAP_REASONS];

enum summary_kind {
    SUMMARY_TOTALS,   /* totals, peaks, and the sites that changed since the last summary */
    SUMMARY_SNAPSHOT, /* and every live block */
    SUMMARY_RESUME,   /* a snapshot after which every event is written again */
    SUMMARY_KINDS
};

/* Events are left out from here on. Within a gap, it changes the reason. */
void format_gap(struct text_buffer *out, uint64_t t_ns, enum gap_reason reason);

/* Each summary builds on the one before, so all that are formatted must reach the file. An event
 * that is written within a gap (a failure) goes after a snapshot of the ledger before it. */
void format_summary(struct text_buffer *out, struct ledger *ledger, uint64_t t_ns,
                    enum summary_kind kind);

/* What the next summary would be if it came now. Later ones don't build on it. */
void format_draft(struct text_buffer *out, const struct ledger *ledger, enum summary_kind kind);
