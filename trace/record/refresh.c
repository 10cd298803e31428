#include "trace/record/refresh.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"

/* While failures go on, dumps are spaced by this fraction of the time since the first: about a
 * hundred in a week. */
enum { FAILURE_SPACING_DIVISOR = 8 };
#define MIN_FAILURE_SPACING_NS (2 * NS_PER_S)

/* Launchers kill a process that takes 30 s to end. A rewrite that has begun takes as long again. */
#define EXIT_WAIT_NS (10 * NS_PER_S)

static bool failure_is_due(struct refresh *refresh, uint64_t now_ns)
{
    uint64_t failures = refresh->journal->window.failures;
    if (failures == refresh->failures || now_ns < refresh->failure_due_ns)
        return false;
    if (!refresh->failures)
        refresh->first_failure_ns = now_ns;
    refresh->failures = failures;
    refresh->failure_due_ns =
        now_ns + max_u64(MIN_FAILURE_SPACING_NS, minus_or_zero(now_ns, refresh->first_failure_ns) /
                                                     FAILURE_SPACING_DIVISOR);
    return true;
}

static void take_excerpt(struct refresh *refresh)
{
    struct dump *dump = &refresh->dump;
    struct trace_mark now = journal_mark(refresh->journal);
    excerpt_release(&dump->excerpt);
    dump->excerpt = window_excerpt(&refresh->journal->window, &now);
    dump->catalog = refresh->journal->catalog;
    dump->trace = &refresh->output->file;
    refresh->events = refresh->journal->ledger->events;
}

/* Readers put the tail after the splice, so the tail must never be the older of the two. */
static bool submit_tail(struct refresh *refresh, uint64_t now_ns)
{
    struct output *output = refresh->output;
    if (refresh->journal->reasons) {
        if (!output_is_drained(output))
            return false;
        struct text_buffer *text = output_tail(output);
        if (text) {
            journal_tail(refresh->journal, text, now_ns);
            output_submit_tail(output);
        }
    }
    refresh->trace_bytes = output->submitted_bytes + output->text.size;
    return true;
}

bool refresh_poll(struct refresh *refresh, uint64_t asked, uint64_t now_ns)
{
    struct journal *journal = refresh->journal;
    struct dump *dump = &refresh->dump;
    if (journal->disabled) {
        refresh->answered = asked;
        return false;
    }
    if (journal->window.latest.count && !dump_prepare(dump))
        window_clear(&journal->window);
    if (refresh->phase == REFRESH_IDLE &&
        (failure_is_due(refresh, now_ns) || asked != refresh->answered)) {
        if (journal->ledger->events != refresh->events || !dump->succeeded)
            take_excerpt(refresh);
        refresh->answering = asked;
        refresh->phase = REFRESH_AWAITS_TAIL;
    }
    if (refresh->phase != REFRESH_IDLE)
        output_submit(refresh->output);
    if (refresh->phase == REFRESH_AWAITS_TAIL && submit_tail(refresh, now_ns))
        refresh->phase = REFRESH_AWAITS_TRACE;
    if (refresh->phase == REFRESH_AWAITS_TRACE &&
        output_has_written(refresh->output, refresh->trace_bytes)) {
        if (dump->excerpt.count)
            dump_submit(dump);
        refresh->phase = REFRESH_AWAITS_DUMP;
    }
    if (refresh->phase == REFRESH_AWAITS_DUMP && !dump->busy) {
        excerpt_release(&dump->excerpt);
        refresh->answered = refresh->answering;
        refresh->phase = REFRESH_IDLE;
    }
    return refresh->phase != REFRESH_IDLE || asked != refresh->answered;
}

static bool await_dump(struct refresh *refresh, uint64_t deadline_ns)
{
    struct dump *dump = &refresh->dump;
    struct watchdog watchdog = {.tid = &dump->tid};
    for (uint32_t seen; seen = eventcount_read(&dump->idle), dump->busy;) {
        uint64_t progress_ns = dump->progress_ns, now_ns = clock_now_ns();
        bool is_syncing = progress_ns == SPLICE_IS_SYNCING;
        if ((now_ns > deadline_ns && (!dump->has_end || is_syncing)) ||
            !watchdog_wait(&watchdog, &dump->idle, seen,
                           is_syncing ? deadline_ns : progress_ns + OUTPUT_STALL_NS))
            return false;
        refresh->output->heartbeat_ns = clock_coarse_ns();
    }
    return true;
}

void refresh_finish(struct refresh *refresh, const struct process_end *end)
{
    struct journal *journal = refresh->journal;
    struct dump *dump = &refresh->dump;
    uint64_t deadline_ns = clock_now_ns() + EXIT_WAIT_NS;
    dump->cancelled = true;
    if (!journal->window.latest.count || !dump_prepare(dump) || !await_dump(refresh, deadline_ns))
        return;
    take_excerpt(refresh);
    if (!dump->excerpt.count)
        return;
    refresh->end = *end;
    dump->end = &refresh->end;
    dump->trace_bytes = refresh->output->submitted_bytes;
    dump_submit(dump);
    await_dump(refresh, deadline_ns);
    /* The dump may still be writing to the trace, which no longer is what the journal wrote. */
    journal->disabled = true;
}

void refresh_abandon(struct refresh *refresh)
{
    struct dump *dump = &refresh->dump;
    const char *path = refresh->output->file.path;
    char splice[PATH_MAX];
    dump->cancelled = true;
    if (dump->has_end && path_of_sidecar(path, SIDECAR_SPLICE, splice))
        log_error("the end of the trace %s is in the hidden file %s; keep the two together",
                  path_as_typed(path), basename(splice));
    else if (dump->busy)
        log_error("the trace %s lacks its latest events: its storage is too slow",
                  path_as_typed(path));
}
