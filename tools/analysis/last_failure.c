#include "tools/analysis/last_failure.h"

/* Walking this many blocks takes about a fifth as long as parsing an event. */
enum { WALKED_PER_EVENT = 4 };
enum { BLOCKS_PER_SITE = 8 }; /* judging a site's stack takes about as long as walking these */

static uint64_t walk_length(const struct ledger *ledger, const struct event *failure)
{
    const struct tally *tallies = ledger_account(ledger, failure->device, failure->memory)->tallies;
    return ledger->site_count * BLOCKS_PER_SITE +
           (tallies[LEVEL_LIVE].allocs - tallies[LEVEL_LIVE].frees) +
           (tallies[LEVEL_TENSOR].allocs - tallies[LEVEL_TENSOR].frees);
}

static void feed(struct last_failure *last, const struct trace *trace, enum item_kind kind,
                 const struct item *item, bool diagnose)
{
    if (kind == ITEM_SUMMARY)
        oom_watch_summary(&last->watch, trace->ledger);
    else
        oom_watch_event(&last->watch, trace->ledger, &trace->catalog, &item->event, &item->change,
                        diagnose);
}

static bool is_failure(enum item_kind kind, const struct item *item)
{
    return kind == ITEM_EVENT && item->event.kind == EVENT_OOM;
}

void last_failure_observe(struct last_failure *last, const struct trace *trace, enum item_kind kind,
                          const struct item *item)
{
    last->failures += is_failure(kind, item);
    if (is_failure(kind, item) && oom_reaches_program(trace->ledger, &item->event)) {
        last->last_to_reach = last->failures;
        last->walked += walk_length(trace->ledger, &item->event);
        last->needs_second_pass |= last->walked > WALKED_PER_EVENT * trace->ledger->events;
    }
    if (!last->needs_second_pass)
        feed(last, trace, kind, item, true);
}

static void diagnose_last(struct reading *reading, void *context)
{
    struct last_failure *last = context;
    uint64_t failures = 0;
    struct item item;
    for (enum item_kind kind; (kind = reading_next(reading, &item)) > ITEM_END &&
                              reading->trace.ledger->t_ns <= last->end_ns;) {
        failures += is_failure(kind, &item);
        feed(last, &reading->trace, kind, &item, failures >= last->last_to_reach);
    }
}

struct oom_report last_failure_conclude(struct last_failure *last, struct reading *reading)
{
    if (last->needs_second_pass) {
        oom_watch_clear(&last->watch);
        last->end_ns = reading->trace.ledger->t_ns;
        reading_repeat(reading, diagnose_last, last);
    }
    struct oom_report report = last->watch.report;
    last->watch.report = (struct oom_report){0};
    oom_watch_clear(&last->watch);
    *last = (struct last_failure){0};
    return report;
}
