#include "tools/analysis/history/records.h"

#include <stdlib.h>

#include "tools/import/import.h"

enum { PERIOD_DIVISOR = 32 }; /* a period of events lasts for this part of the run before it */

struct live_alloc {
    uint64_t position; /* on the tape */
    uint64_t tick;
};

struct site_on_tape {
    struct amount live;
    uint64_t allocs, largest_bytes;
    uint32_t stack; /* of a reservation: the leader of a majority vote, by bytes */
    uint64_t lead_bytes;
};

/* When the allocations numbered from `first` to before `end` were made. Summaries don't say when a
 * block was, and a level's pace may be far from even: PyTorch takes most segments at the start. */
struct alloc_period {
    uint64_t first, end;
    uint64_t from_tick, to_tick; /* the same for a period of events, so that none seems late */
};

struct account_periods {
    ARRAY_OF(struct alloc_period) of[LEVEL_TENSOR + 1];
};

struct records records_empty(void)
{
    return (struct records){TAPE_OF(struct record), .live_allocs = ADDR_MAP_OF(struct live_alloc)};
}

void records_clear(struct records *records)
{
    tape_clear(&records->tape);
    addr_map_clear(&records->live_allocs);
    free(records->sites.items);
    FOR_EACH (account, &records->periods)
        for (enum level level = LEVEL_LIVE; level <= LEVEL_TENSOR; level++)
            free(account->of[level].items);
    free(records->periods.items);
}

static struct site_on_tape *site_on_tape(struct records *records, uint32_t site)
{
    while (records->sites.count <= site)
        (void)ARRAY_PUSH(&records->sites);
    return &records->sites.items[site];
}

static void append(struct records *records, struct record record)
{
    *(struct record *)tape_append(&records->tape) = record;
}

/* Writes a RECORD_SET if the site has changed or allocated since the tape last spoke of it. */
static void update_site(struct records *records, const struct ledger *ledger, uint32_t index)
{
    const struct site *site = &ledger->sites[index];
    struct site_on_tape *had = site_on_tape(records, index);
    if ((site->level == LEVEL_HELD && !is_reservation(site->level, site->via)) ||
        (had->live.bytes == site->live.bytes && had->live.count == site->live.count &&
         had->allocs == site->tally.allocs))
        return;
    append(records, (struct record){ledger->t_ns, site->live.bytes, RECORD_SET, index,
                                    min_u64(site->live.count, UINT32_MAX), records->tick});
    had->live = site->live;
    had->allocs = site->tally.allocs;
}

static void update_sites(struct records *records, const struct ledger *ledger)
{
    for (uint32_t i = 0; i < ledger->site_count; i++)
        update_site(records, ledger, i);
}

static uint64_t key_of(const struct live_block *block)
{
    return (uint64_t)block->site << 32 | block->serial;
}

/* The level's allocations since the last call came from `from_tick` to now. */
static void date_allocs(struct records *records, const struct ledger *ledger, uint32_t account,
                        enum level level, uint64_t from_tick)
{
    while (records->periods.count <= account)
        (void)ARRAY_PUSH(&records->periods);
    __auto_type periods = &records->periods.items[account].of[level];
    struct alloc_period *last = periods->count ? &periods->items[periods->count - 1] : NULL;
    uint64_t first = last ? last->end : 0, end = ledger->accounts[account]->tallies[level].allocs;
    if (end <= first)
        return;
    if (last && last->from_tick == last->to_tick && from_tick == records->tick &&
        from_tick - last->from_tick <= from_tick / PERIOD_DIVISOR)
        last->end = end;
    else
        *ARRAY_PUSH(periods) = (struct alloc_period){first, end, from_tick, records->tick};
}

/* A free writes the block's age into its alloc too, if the tape can still reach that. */
static void add_change(struct records *records, const struct change *change,
                       const struct trace *trace)
{
    const struct live_block *block = &change->block;
    struct site_on_tape *site = site_on_tape(records, block->site);
    struct record record = {trace->ledger->t_ns, block->size, RECORD_FREE,
                            block->site,         LONG_LIVED,  records->summary_tick};
    struct live_alloc *live;
    if (change->sign > 0) {
        record.kind = RECORD_ALLOC;
        record.tick = records->tick += !precedes_history(trace);
        site->allocs++;
        date_allocs(records, trace->ledger, trace->ledger->sites[block->site].account,
                    change->level, record.tick);
        live = must(addr_map_put(&records->live_allocs, key_of(block)));
        *live = (struct live_alloc){records->tape.count, record.tick};
    } else if ((live = addr_map_get(&records->live_allocs, key_of(block)))) {
        struct record *alloc = tape_recent(&records->tape, live->position);
        if (alloc)
            record.age = alloc->age =
                (uint32_t)change->account->tallies[change->level].allocs - block->serial - 1;
        record.tick = live->tick;
        addr_map_remove(&records->live_allocs, live);
    }
    append(records, record);
    record_apply(&record, &site->live);
}

static void add_peak(struct records *records, const struct ledger *ledger, uint32_t account)
{
    FOR_EACH_SITE (site, ledger) {
        if (site->account != account || !site_counts_in(site, LEVEL_USED))
            continue;
        append(records,
               (struct record){ledger->t_ns, account_peak(ledger->accounts[account], LEVEL_USED),
                               RECORD_PEAK, site - ledger->sites, .tick = records->tick});
        return;
    }
}

static void add_largest_blocks(struct records *records, const struct ledger *ledger)
{
    FOR_EACH_SITE (site, ledger) {
        struct site_on_tape *had = site_on_tape(records, site - ledger->sites);
        if (!site_counts_in(site, LEVEL_USED) || site->tally.max_bytes <= had->largest_bytes)
            continue;
        had->largest_bytes = site->tally.max_bytes;
        append(records, (struct record){ledger->t_ns, had->largest_bytes, RECORD_LARGEST,
                                        site - ledger->sites, .tick = records->tick});
    }
}

static void add_summary(struct records *records, const struct ledger *ledger)
{
    uint64_t from_tick = records->tick, tick = ++records->other_ticks + ledger->steps;
    for (uint32_t i = 0; i < ledger->account_count; i++)
        tick += ledger->accounts[i]->tallies[LEVEL_LIVE].allocs +
                ledger->accounts[i]->tallies[LEVEL_TENSOR].allocs;
    records->summary_tick = records->tick = max_u64(records->tick + 1, tick);
    for (uint32_t i = 0; i < ledger->account_count; i++)
        for (enum level level = LEVEL_LIVE; level <= LEVEL_TENSOR; level++)
            date_allocs(records, ledger, i, level, from_tick);
    update_sites(records, ledger);
    addr_map_clear(&records->live_allocs);
    append(records,
           (struct record){ledger->t_ns, ledger->steps, RECORD_SUMMARY, .tick = records->tick});
    for (uint32_t i = 0; i < ledger->account_count; i++)
        add_peak(records, ledger, i);
    add_largest_blocks(records, ledger);
}

static void vote(struct records *records, const struct live_block *rise, uint32_t stack)
{
    struct site_on_tape *site = site_on_tape(records, rise->site);
    bool agrees = site->stack == stack;
    site->stack = rise->size > site->lead_bytes ? stack : site->stack;
    site->lead_bytes =
        agrees ? site->lead_bytes + rise->size : distance(site->lead_bytes, rise->size);
}

/* A reservation has no stack of its own. A pool's rise is recorded just before the allocation that
 * caused it; that of graph memory at the launch, after the allocation was captured. */
static void follow_reservations(struct records *records, const struct ledger *ledger,
                                const struct item *item)
{
    const struct event *event = &item->event;
    const struct change *change = &item->change;
    if (event->kind == EVENT_MAP && event->via == VIA_GRAPH) {
        records->graph_stack = event->stack;
    } else if (event->kind == EVENT_ALLOC && event->via == VIA_POOL && records->pool_rise.size) {
        vote(records, &records->pool_rise, event->stack);
        records->pool_rise.size = 0;
    } else if (change->sign && is_reservation(change->level, event->via)) {
        if (change->sign > 0 && event->via == VIA_POOL) {
            records->pool_rise = change->block;
        } else if (change->sign > 0) {
            vote(records, &change->block, records->graph_stack);
            records->tick++;
            records->other_ticks++;
        }
        update_site(records, ledger, change->block.site);
    }
}

uint32_t records_reserving_stack(const struct records *records, uint32_t site)
{
    return site < records->sites.count ? records->sites.items[site].stack : 0;
}

void records_add(struct records *records, const struct trace *trace, enum item_kind kind,
                 const struct item *item)
{
    const struct ledger *ledger = trace->ledger;
    if (kind == ITEM_SUMMARY) {
        add_summary(records, ledger);
    } else if (item->event.kind == EVENT_STEP) {
        append(records,
               (struct record){ledger->t_ns, ledger->steps, RECORD_STEP, .tick = ++records->tick});
    } else if (item->change.sign && item->change.level != LEVEL_HELD) {
        add_change(records, &item->change, trace);
        if (ledger->unmatched != records->unmatched) /* it ended a block that was never freed */
            update_sites(records, ledger);
    } else if (item->event.kind == EVENT_CONTEXT_END) {
        update_sites(records, ledger);
    } else if (item->change.driver_bytes) {
        /* Destroying an object moves its bytes to VIA_POOL, and a shutdown is no time to be level
         * in. */
        bool takes_more = item->change.driver_bytes > 0 && item->event.via != VIA_POOL;
        records->tick += takes_more;
        records->other_ticks += takes_more;
        update_site(records, ledger, item->change.block.site);
    }
    if (kind != ITEM_SUMMARY)
        follow_reservations(records, ledger, item);
    records->unmatched = ledger->unmatched;
}

/* For a block from before a summary, as if its period's allocations had come at an even pace. */
static uint64_t rough_tick(const struct records *records, uint32_t account, enum level level,
                           uint32_t serial)
{
    size_t count =
        account < records->periods.count ? records->periods.items[account].of[level].count : 0;
    if (!count)
        return 0;
    const struct alloc_period *periods = records->periods.items[account].of[level].items;
    uint64_t latest = periods[count - 1].end - 1;
    uint64_t number = minus_or_zero(latest, (uint32_t)(latest - serial));
    const struct alloc_period *period =
        &periods[PARTITION_POINT(i, count, periods[i].end <= number)];
    return period->from_tick +
           (uint64_t)((unsigned __int128)(period->to_tick - period->from_tick) *
                      (number + 1 - period->first) / (period->end - period->first));
}

void records_finish(struct records *records, const struct trace *trace)
{
    const struct ledger *ledger = trace->ledger;
    for (uint32_t i = 0; i < ledger->account_count && trace->blocks_known; i++) {
        for (enum level level = LEVEL_LIVE; level <= LEVEL_TENSOR; level++) {
            struct live_block block;
            for (size_t cursor = 0;
                 account_next_block(ledger->accounts[i], level, &cursor, &block);) {
                const struct live_alloc *live = addr_map_get(&records->live_allocs, key_of(&block));
                append(records,
                       (struct record){
                           ledger->t_ns, block.size, RECORD_SURVIVOR, block.site, LONG_LIVED,
                           live ? live->tick : rough_tick(records, i, level, block.serial)});
            }
        }
    }
    addr_map_clear(&records->live_allocs);
}
