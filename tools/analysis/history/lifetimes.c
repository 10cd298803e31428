#include "tools/analysis/history/lifetimes.h"

#include <stdlib.h>

enum { KIND_SHIFT = 56 }; /* addresses and handles leave the bits from here up unused */

/* The address alone won't do: a tensor can share its segment's, and a handle can equal one. */
uint64_t lifetime_key(const struct lifetime *lifetime)
{
    uint64_t kind = lifetime->space << 3 | lifetime->level << 1 | lifetime->is_mapping;
    uint64_t key = lifetime->addr ^ kind << KIND_SHIFT;
    return key == ADDR_MAP_NO_KEY ? 0 : key;
}

static struct addr_map *open_in(struct lifetimes *lifetimes, const struct account *account)
{
    while (lifetimes->open.count <= account->index)
        *ARRAY_PUSH(&lifetimes->open) = ADDR_MAP_OF(struct lifetime);
    return &lifetimes->open.items[account->index];
}

static struct lifetime lifetime_of(const struct ledger *ledger, const struct live_block *block)
{
    const struct site *site = &ledger->sites[block->site];
    bool is_handle = site->via == VIA_VMM || site->via == VIA_ARRAY;
    return (struct lifetime){
        .addr = block->addr,
        .size = block->size,
        .from_ns = site->level == LEVEL_HELD ? ledger->t_ns : block->t_ns,
        .stack = site->stack,
        .site = block->site,
        .level = site->level,
        .owner = site->owner,
        .has_address = !is_handle,
        .space = is_handle ? site->via : 0,
        .is_segment = site->level == LEVEL_LIVE && !site_counts_in(site, LEVEL_USED),
    };
}

static void begin(struct lifetimes *lifetimes, const struct account *account,
                  const struct lifetime *lifetime)
{
    struct addr_map *open = open_in(lifetimes, account);
    size_t count_before = open->count;
    struct lifetime *slot = must(addr_map_put(open, lifetime_key(lifetime)));
    if (open->count == count_before) /* as in the ledger, it ends the block at its address */
        lifetimes->ended(lifetimes->context, account, slot, lifetime->from_ns);
    *slot = *lifetime;
    if (lifetimes->began)
        lifetimes->began(lifetimes->context, account, slot, lifetime->from_ns);
}

static void end(struct lifetimes *lifetimes, const struct account *account, struct lifetime *open,
                uint64_t t_ns)
{
    lifetimes->ended(lifetimes->context, account, open, t_ns);
    addr_map_remove(open_in(lifetimes, account), open);
}

static void observe_event(struct lifetimes *lifetimes, const struct ledger *ledger,
                          const struct item *item)
{
    const struct event *event = &item->event;
    const struct account *account = item->change.account;
    bool is_mapping =
        (event->kind == EVENT_MAP || event->kind == EVENT_UNMAP) && event->via == VIA_VMM;
    bool is_reservation = item->change.sign && item->change.level == LEVEL_HELD &&
                          (event->via == VIA_POOL || event->via == VIA_GRAPH);
    if (is_reservation || !(is_mapping || item->change.sign))
        return;

    struct lifetime lifetime =
        is_mapping
            ? (struct lifetime){event->addr,           event->size,         event->t_ns,
                                .stack = event->stack, .level = LEVEL_HELD, .has_address = true,
                                .is_mapping = true}
            : lifetime_of(ledger, &item->change.block);
    lifetime.stream = event->stream;
    if (item->change.sign > 0 || event->kind == EVENT_MAP) {
        begin(lifetimes, account, &lifetime);
        return;
    }
    struct lifetime *open = addr_map_get(open_in(lifetimes, account), lifetime_key(&lifetime));
    if (open)
        end(lifetimes, account, open, event->t_ns);
}

typedef ARRAY_OF(struct lifetime) lifetime_list;

/* Marks the snapshot's blocks that are already open, and returns the others. A block is the same
 * one if it has the same key and size, and wasn't allocated since. */
static lifetime_list compare_with_snapshot(struct lifetimes *lifetimes, const struct ledger *ledger,
                                           const struct account *account)
{
    lifetime_list fresh = {0};
    for (enum level level = 0; level < BLOCK_LEVELS; level++) {
        struct live_block block;
        for (size_t cursor = 0; account_next_block(account, level, &cursor, &block);) {
            struct lifetime lifetime = lifetime_of(ledger, &block);
            struct lifetime *open =
                addr_map_get(open_in(lifetimes, account), lifetime_key(&lifetime));
            if (open && open->size == lifetime.size &&
                (level == LEVEL_HELD || lifetime.from_ns <= open->from_ns))
                open->listed_in = lifetimes->snapshots;
            else
                *ARRAY_PUSH(&fresh) = lifetime;
        }
    }
    return fresh;
}

static void observe_snapshot(struct lifetimes *lifetimes, const struct ledger *ledger,
                             const struct account *account)
{
    lifetime_list fresh = compare_with_snapshot(lifetimes, ledger, account);
    size_t cursor = 0;
    for (struct lifetime *open; (open = addr_map_next(open_in(lifetimes, account), &cursor));) {
        if (open->listed_in == lifetimes->snapshots || open->is_mapping) /* snapshots omit those */
            continue;
        end(lifetimes, account, open, lifetimes->known_ns);
        cursor--;
    }
    FOR_EACH (lifetime, &fresh)
        begin(lifetimes, account, lifetime);
    free(fresh.items);
}

void lifetimes_observe(struct lifetimes *lifetimes, const struct trace *trace, enum item_kind kind,
                       const struct item *item)
{
    const struct ledger *ledger = trace->ledger;
    if (!trace->blocks_known)
        return;
    if (kind == ITEM_EVENT) {
        observe_event(lifetimes, ledger, item);
    } else {
        lifetimes->snapshots++;
        for (uint32_t i = 0; i < ledger->account_count; i++)
            observe_snapshot(lifetimes, ledger, ledger->accounts[i]);
    }
    lifetimes->known_ns = ledger->t_ns;
}

void lifetimes_visit(const struct lifetimes *lifetimes, const struct trace *trace,
                     lifetime_fn *visit)
{
    uint64_t t_ns = trace->blocks_known ? trace->ledger->t_ns : lifetimes->known_ns;
    for (size_t i = 0; i < lifetimes->open.count; i++) {
        size_t cursor = 0;
        for (const struct lifetime *lifetime;
             (lifetime = addr_map_next(&lifetimes->open.items[i], &cursor));)
            visit(lifetimes->context, trace->ledger->accounts[i], lifetime, t_ns);
    }
}

void lifetimes_clear(struct lifetimes *lifetimes)
{
    FOR_EACH (open, &lifetimes->open)
        addr_map_clear(open);
    free(lifetimes->open.items);
}
