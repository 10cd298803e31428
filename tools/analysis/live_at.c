#include "tools/analysis/live_at.h"

#include <stdlib.h>

#include "trace/ledger/tables.h"

static void follow_ledger(struct live_at *at, const struct ledger *ledger)
{
    while (at->accounts.count < ledger->account_count)
        ARRAY_PUSH(&at->accounts);
    while (at->sites.count < ledger->site_count)
        ARRAY_PUSH(&at->sites);
    while (at->parts.count < ledger->part_count)
        ARRAY_PUSH(&at->parts);
}

void live_at_observe(struct live_at *at, const struct ledger *ledger, enum item_kind kind,
                     const struct item *item)
{
    if (ledger->t_ns > at->wanted_ns)
        return;
    follow_ledger(at, ledger);
    const struct change *change = &item->change;
    if (kind == ITEM_SUMMARY || item->event.kind == EVENT_CONTEXT_END ||
        item->event.kind == EVENT_CONTEXT || ledger->unmatched != at->unmatched) {
        for (uint32_t i = 0; i < ledger->site_count; i++)
            at->sites.items[i] = ledger->sites[i].live;
        for (uint32_t i = 0; i < ledger->part_count; i++)
            at->parts.items[i] = ledger->parts[i].live;
    } else if (change->sign || change->driver_bytes) {
        at->sites.items[change->block.site] = ledger->sites[change->block.site].live;
        if (change->sign && change->block.part)
            at->parts.items[change->block.part - 1] = ledger->parts[change->block.part - 1].live;
    }
    for (uint32_t i = 0; i < ledger->account_count; i++)
        at->accounts.items[i] = account_now(ledger, ledger->accounts[i]);
    at->shown_ns = ledger->t_ns;
    at->steps = ledger->steps;
    at->unmatched = ledger->unmatched;
}

/* Outside a gap nothing changes between events, so the last one before a time shows that time. */
static uint64_t last_known_ns(const struct live_at *at, const struct trace *trace)
{
    uint64_t t_ns = min_u64(at->wanted_ns, trace->ledger->t_ns);
    for (const struct gap *gap = trace->gaps; gap && gap < trace->gaps + trace->gap_count; gap++)
        if (gap->to_ns > t_ns && gap->from_ns <= t_ns)
            t_ns = max_u64(gap->from_ns, at->shown_ns);
    return t_ns;
}

void live_at_conclude(struct live_at *at, const struct trace *trace)
{
    follow_ledger(at, trace->ledger);
    at->shown_ns = last_known_ns(at, trace);
    FOR_EACH (moment, &at->accounts) {
        moment->t_ns = at->shown_ns;
        moment->step = at->steps;
    }
    ledger_replace_peaks(trace->ledger, at->accounts.items, at->sites.items, at->parts.items);
    free(at->accounts.items);
    free(at->sites.items);
    free(at->parts.items);
    *at = (struct live_at){.wanted_ns = at->wanted_ns, .shown_ns = at->shown_ns};
}
