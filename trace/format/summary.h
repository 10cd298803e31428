/* Writes the ledger as summary lines, for the gaps of a trace in which events are left out;
 * trace/read/restore.h reads them back. Call on the ledger's thread.
 *
 * The writer's ledger always gets every event. A gap is a gap line, any number of summaries, and a
 * snapshot before events resume or the trace ends:
 *
 *     events  gap  summary  summary  snapshot  [failure]  summary  snapshot(resume)  events */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "trace/ledger/ledger.h"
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

/* Summaries are incremental, so every one must reach the file. An event that is written within a
 * gap (a failure) follows a snapshot of the ledger as it was before the event. */
void format_summary(struct text_buffer *out, struct ledger *ledger, uint64_t t_ns,
                    enum summary_kind kind);

/* The same for the tail file: it doesn't count as a summary, so the next one isn't relative to
 * it. */
void format_summary_preview(struct text_buffer *out, const struct ledger *ledger,
                            enum summary_kind kind);
