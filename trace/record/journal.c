#include "trace/record/journal.h"

#include "base/macros.h"
#include "base/units.h"

/* The interval between summaries is this fraction of the gap so far, so their number grows
 * logarithmically: about 130 in the first three minutes, and 400 in a week. */
enum { SPACING_DIVISOR = 32 };
#define MIN_SPACING_NS (250 * NS_PER_MS)

/* A summary is also due when the peak of any kind of memory has risen by this fraction, so that a
 * job that is killed for growing has a recent one. */
enum { RISE_DIVISOR = 32 };

/* How often the tail is rewritten. A large one is rate-limited to what a busy trace writes. */
#define TAIL_SPACING_NS (40 * NS_PER_MS)
#define TAIL_BYTES_PER_S (8 * MIB)

/* Once a class of failures has had this much in snapshots, they are spaced like summaries. */
#define SNAPSHOT_ALLOWANCE_BYTES (4 * MIB)

static uint64_t spacing_ns(const struct journal *journal, uint64_t t_ns)
{
    return max_u64(MIN_SPACING_NS, minus_or_zero(t_ns, journal->gap_start_ns) / SPACING_DIVISOR);
}

static uint64_t sum_of_peaks(const struct ledger *ledger, enum memory_kind memory)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < ledger->account_count; i++)
        if (ledger->accounts[i]->memory == memory)
            bytes += account_peak(ledger->accounts[i], LEVEL_USED);
    return bytes;
}

static void schedule_summary(struct journal *journal, uint64_t t_ns)
{
    journal->summary_due_ns = t_ns + spacing_ns(journal, t_ns);
    journal->summarised_ns = t_ns;
    journal->summarised_events = journal->ledger->events;
    journal->tail_events = journal->ledger->events;
    for (enum memory_kind memory = 0; memory < MEMORY_KINDS; memory++)
        journal->summarised_peak_bytes[memory] = sum_of_peaks(journal->ledger, memory);
}

static void summarise(struct journal *journal, uint64_t t_ns, enum summary_kind kind)
{
    t_ns = max_u64(t_ns, journal->ledger->t_ns);
    format_catalog(journal->text, journal->catalog, &journal->cursor);
    format_summary(journal->text, journal->ledger, t_ns, kind);
    schedule_summary(journal, t_ns);
}

/* The reason that the gap line gives. GAP_LIMIT comes first, since that gap never ends. */
static enum gap_reason reported_reason(unsigned reasons)
{
    return (enum gap_reason)__builtin_ctz(reasons);
}

struct trace_mark journal_mark(struct journal *journal)
{
    format_catalog(journal->text, journal->catalog, &journal->cursor);
    return (struct trace_mark){*journal->submitted_bytes + journal->text->size,
                               journal->ledger->t_ns, journal->cursor};
}

/* What happens while recording is paused stays out of the window too. */
static bool fills_window(const struct journal *journal)
{
    return journal->window.segment_events &&
           (journal->reasons & ~(1U << GAP_STALL)) == 1U << GAP_LIMIT;
}

static NOINLINE void open_segment(struct journal *journal, const struct ledger *ledger)
{
    struct trace_mark mark = journal_mark(journal);
    window_open(&journal->window, &mark, ledger);
}

/* The first segment begins before the gap line, so that a trace which ends soon is whole. */
static void update_window(struct journal *journal, unsigned reasons_before)
{
    if (!reasons_before && fills_window(journal)) {
        open_segment(journal, NULL);
    } else if (journal_has_reason(journal, GAP_LIMIT) && !fills_window(journal)) {
        struct trace_mark mark = journal_mark(journal);
        window_close(&journal->window, &mark);
    }
}

void journal_set_reason(struct journal *journal, enum gap_reason reason, bool holds, uint64_t t_ns)
{
    unsigned before = journal->reasons;
    unsigned after = holds ? before | 1U << reason : before & ~(1U << reason);
    if (journal->disabled || after == before)
        return;
    journal->reasons = after;
    update_window(journal, before);
    t_ns = max_u64(t_ns, journal->ledger->t_ns);
    if (!before) {
        journal->gap_start_ns = t_ns;
        schedule_summary(journal, t_ns);
    }
    if (!after)
        summarise(journal, t_ns, SUMMARY_RESUME);
    else if (!before || reported_reason(after) != reported_reason(before))
        format_gap(journal->text, t_ns, reported_reason(after));
}

static void check_limit(struct journal *journal, uint64_t t_ns)
{
    if (UNLIKELY(*journal->submitted_bytes + journal->text->size >= journal->limit_bytes))
        journal_set_reason(journal, GAP_LIMIT, true, t_ns);
}

void journal_begin(struct journal *journal)
{
    format_start(journal->text, journal->catalog->process);
    check_limit(journal, 0);
}

void journal_write_catalog(struct journal *journal)
{
    if (!journal->reasons && !journal->disabled)
        format_catalog(journal->text, journal->catalog, &journal->cursor);
}

static void write_failure(struct journal *journal, const struct event *failure)
{
    __auto_type snapshots =
        &journal->snapshots[event_fills_cache(failure) ? FAILURE_RETRIED : FAILURE_FINAL];
    if (snapshots->spent_bytes >= SNAPSHOT_ALLOWANCE_BYTES && failure->t_ns < snapshots->due_ns)
        return; /* the next summary counts it */

    size_t size_before = journal->text->size;
    summarise(journal, failure->t_ns, SUMMARY_SNAPSHOT);
    format_event(journal->text, failure);
    snapshots->spent_bytes += journal->text->size - size_before;
    snapshots->due_ns = journal->summary_due_ns;
}

/* Summaries taken at the same point of each step show growth best, so a program that marks its
 * steps gets one more interval to reach a mark. */
static void summarise_if_due(struct journal *journal, uint64_t t_ns, bool at_step)
{
    if (t_ns < journal->summary_due_ns || journal->reasons != 1U << GAP_LIMIT ||
        journal->ledger->events == journal->summarised_events)
        return;
    if (at_step || !journal->ledger->steps ||
        t_ns - journal->summary_due_ns >= journal->summary_due_ns - journal->summarised_ns)
        summarise(journal, t_ns, SUMMARY_TOTALS);
}

static void event_in_gap(struct journal *journal, const struct event *event)
{
    struct window *window = &journal->window;
    if (UNLIKELY(!window_has_room(window)) && fills_window(journal))
        open_segment(journal, journal->ledger);
    if (UNLIKELY(event->kind == EVENT_OOM)) {
        write_failure(journal, event);
        if (window_has_room(window) && !event_fills_cache(event))
            window_keep_for_failure(window);
    }
    if (ledger_apply(journal->ledger, event, &journal->change) != LEDGER_INVALID &&
        window_has_room(window))
        window_put(window, event);
    summarise_if_due(journal, event->t_ns, event->kind == EVENT_STEP);
}

void journal_event(struct journal *journal, const struct event *event)
{
    if (journal->disabled) {
        ledger_apply(journal->ledger, event, &journal->change);
    } else if (journal->reasons) {
        event_in_gap(journal, event);
    } else if (ledger_apply(journal->ledger, event, &journal->change) != LEDGER_INVALID) {
        format_event(journal->text, event);
        check_limit(journal, event->t_ns);
    }
}

void journal_tick(struct journal *journal, uint64_t t_ns)
{
    if (journal->disabled)
        return;
    check_limit(journal, t_ns);
    for (enum memory_kind memory = 0; memory < MEMORY_KINDS; memory++) {
        uint64_t before_bytes = journal->summarised_peak_bytes[memory];
        if (sum_of_peaks(journal->ledger, memory) - before_bytes > before_bytes / RISE_DIVISOR)
            journal->summary_due_ns = journal->summarised_ns + MIN_SPACING_NS;
    }
    summarise_if_due(journal, t_ns, false);
}

bool journal_tail_is_due(const struct journal *journal, uint64_t t_ns)
{
    return journal->reasons == 1U << GAP_LIMIT && !journal->disabled &&
           t_ns >= journal->tail_due_ns && journal->ledger->events != journal->tail_events;
}

void journal_tail(struct journal *journal, struct text_buffer *out, uint64_t t_ns)
{
    struct catalog_cursor cursor = journal->cursor;
    format_catalog(out, journal->catalog, &cursor);
    format_summary_preview(out, journal->ledger, SUMMARY_TOTALS);
    journal->tail_events = journal->ledger->events;
    journal->tail_due_ns = t_ns + max_u64(TAIL_SPACING_NS, out->size * NS_PER_S / TAIL_BYTES_PER_S);
}

void journal_end(struct journal *journal, const struct process_end *end)
{
    if (journal->disabled)
        return;
    journal_write_catalog(journal);
    if (journal->reasons)
        summarise(journal, end->t_ns, SUMMARY_SNAPSHOT);
    format_end(journal->text, end);
}
