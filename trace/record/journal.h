/* Decides what goes into the trace: every event, or only periodic summaries during a gap, that is,
 * while the file is past MEMPOOL_TRACE_LIMIT, storage has stalled or recording is paused. The
 * ledger gets every event either way, and past the limit the window keeps the latest. One thread at
 * a time; times count from the start line. */
#pragma once

#include "trace/format/format.h"
#include "trace/format/summary.h"
#include "trace/ledger/ledger.h"
#include "trace/record/recent/window.h"

/* A caching allocator routinely fails, empties its cache and retries. Those failures have their own
 * allowance of snapshots, so that they can't use up the one for fatal failures. */
enum failure_class { FAILURE_RETRIED, FAILURE_FINAL, FAILURE_CLASSES };

struct journal {
    struct ledger *ledger;
    const struct catalog *catalog;
    struct text_buffer *text;
    const uint64_t *submitted_bytes; /* what has left `text` for the file */
    uint64_t limit_bytes;
    struct change change; /* what the last event did to the ledger */
    bool disabled;        /* set it if the file can't be written: only the ledger is then updated */
    struct window window; /* keeps nothing unless the caller has initialised it */
    unsigned reasons; /* read-only: a bit for each enum gap_reason that holds; 0 outside a gap */

    /* Private. */
    struct catalog_cursor cursor;
    uint64_t gap_start_ns;
    uint64_t summary_due_ns;
    uint64_t summarised_ns; /* these three are as of the last summary */
    uint64_t summarised_events;
    uint64_t summarised_peak_bytes[MEMORY_KINDS];
    uint64_t tail_events; /* as of the last summary or tail */
    uint64_t tail_due_ns;
    struct {
        uint64_t spent_bytes;
        uint64_t due_ns;
    } snapshots[FAILURE_CLASSES];
};

/* Writes the start line. The caller has set the public fields and zeroed the rest. */
void journal_begin(struct journal *journal);

/* Call before a batch of events, so that the stacks and scopes they refer to are defined. */
void journal_write_catalog(struct journal *journal);

void journal_event(struct journal *journal, const struct event *event);

/* Call periodically, even with no events: writes a summary if one is due. */
void journal_tick(struct journal *journal, uint64_t t_ns);

/* Past the limit: the lines that would follow `text` if the trace ended now. See tail.h. */
bool journal_tail_is_due(const struct journal *journal, uint64_t t_ns);
void journal_tail(struct journal *journal, struct text_buffer *out, uint64_t t_ns);

/* The end of `text`, after it has defined all that the events so far cite. */
struct trace_mark journal_mark(struct journal *journal);

/* Sets or clears one reason for a gap. The gap lasts while any is set. */
void journal_set_reason(struct journal *journal, enum gap_reason reason, bool holds, uint64_t t_ns);

static inline bool journal_has_reason(const struct journal *journal, enum gap_reason reason)
{
    return journal->reasons & (1U << reason);
}

void journal_end(struct journal *journal, const struct process_end *end);
