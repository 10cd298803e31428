/* Brings the files up to date: after a failure, when a command asks, and at exit. Before the limit
 * that only flushes the trace; past it, it writes the tail and then the window's events (dump.h).
 * Only the writer thread calls, and it waits for storage only at exit. */
#pragma once

#include "trace/record/journal.h"
#include "trace/record/output.h"
#include "trace/record/recent/dump.h"

/* Starts zeroed, but for the first two fields. */
struct refresh {
    struct journal *journal;
    struct output *output;

    /* Any thread may add one to `asked`. Its files are up to date once `answered` is as high. */
    _Atomic uint64_t asked, answered;

    /* Private. */
    enum { REFRESH_IDLE, REFRESH_AWAITS_TAIL, REFRESH_AWAITS_TRACE, REFRESH_AWAITS_DUMP } phase;
    uint64_t answering;
    uint64_t trace_bytes; /* that must be in the file first */
    uint64_t events;      /* as of the last dump */
    uint64_t failures;    /* the same */
    uint64_t first_failure_ns, failure_due_ns;
    struct process_end end;
    struct dump dump;
};

/* Call after each batch of events, with `asked` as it was before the batch. True while there is
 * more to do. */
bool refresh_poll(struct refresh *refresh, uint64_t asked, uint64_t now_ns);

/* Once the end line is in the file: puts the window's events in place of their summaries. Waits
 * for that, until storage stalls or proves too slow. */
void refresh_finish(struct refresh *refresh, const struct process_end *end);

/* After refresh_finish: keeps a dump that is late from beginning a rewrite which the exit would cut
 * short, and says on stderr if the events aren't in the trace. */
void refresh_abandon(struct refresh *refresh);
