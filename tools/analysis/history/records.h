/* The compact form of a trace that a history replays: each change in a site's live bytes, in order,
 * on a tape. One thread at a time. */
#pragma once

#include "tools/alloc.h"
#include "tools/analysis/history/tape.h"
#include "trace/read/reader.h"

enum record_kind {
    RECORD_ALLOC,
    RECORD_FREE,
    RECORD_SET,     /* `site` has `bytes` in `age` blocks: from a summary, or the driver's own */
    RECORD_STEP,    /* a boundary; `bytes` is the number of steps before it */
    RECORD_SUMMARY, /* follows its RECORD_SETs; `bytes` is the number of marks so far */
    RECORD_PEAK, /* follows a RECORD_SUMMARY: the most `bytes` in use so far in `site`'s account */
    RECORD_LARGEST,  /* follows a RECORD_SUMMARY: `site` has a new largest block, of `bytes` */
    RECORD_SURVIVOR, /* after all others, if the trace lists its blocks: one that is still live */
};

#define LONG_LIVED UINT32_MAX

struct record {
    uint64_t t_ns;
    uint64_t bytes : 61;
    uint64_t kind : 3; /* enum record_kind */
    uint32_t site;     /* index in the ledger's sites; of LEVEL_HELD, only a reservation's */
    /* Of an alloc and its free alike: how many of its level's allocations came between them, or
     * LONG_LIVED past some 10^4. */
    uint32_t age;
    /* The allocations, marks, summaries and rises in the driver's memory so far. Of a free or a
     * survivor, those up to the block's allocation; only roughly if that lies before a summary.
     * 0 for a block from before a snapshot's history. */
    uint64_t tick;
};

/* Applies an alloc, free or set to what its site has live, and returns the change, which wraps
 * around to subtract. */
static inline struct amount record_apply(const struct record *record, struct amount *live)
{
    struct amount more = {record->bytes, 1};
    if (record->kind == RECORD_FREE)
        more = (struct amount){-more.bytes, -more.count};
    else if (record->kind == RECORD_SET)
        more = (struct amount){more.bytes - live->bytes, record->age - live->count};
    amount_add(live, more);
    return more;
}

struct records {
    struct tape tape;

    /* Private. */
    struct addr_map live_allocs;              /* of live blocks, by site and serial */
    ARRAY_OF(struct site_on_tape) sites;      /* what the tape says of each */
    ARRAY_OF(struct account_periods) periods; /* when each account's allocations were made */
    uint64_t tick, other_ticks;               /* all, and those that the ledger doesn't count */
    uint64_t summary_tick, unmatched;
    uint32_t graph_stack;        /* of the last allocation that was captured */
    struct live_block pool_rise; /* that the next allocation from a pool is the cause of */
};

struct records records_empty(void);
void records_add(struct records *records, const struct trace *trace, enum item_kind kind,
                 const struct item *item);
void records_finish(struct records *records, const struct trace *trace); /* after the last item */

/* The stack that made a reservation grow, if one caused most of that; 0 if unknown. */
uint32_t records_reserving_stack(const struct records *records, uint32_t site);

void records_clear(struct records *records);
