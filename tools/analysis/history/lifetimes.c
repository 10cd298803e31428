#include "tools/analysis/history/lifetimes.h"

#include <stdlib.h>

enum { KIND_SHIFT = 56 }; /* addresses and handles leave the bits from here up unused */

/* The address alone won't do: a tensor can share its segment's, and a handle can equal one. */
uint64_t lifetime_key(const struct life *life)
{
    uint64_t kind = life->space << 3 | life->level << 1 | life->is_mapping;
    uint64_t key = life->addr ^ kind << KIND_SHIFT;
    return key == ADDR_MAP_NO_KEY ? 0 : key;
}

static struct addr_map *open_in(struct lifetimes *lives, const struct account *account)
{
    while (lives->open.count <= account->index)
        *ARRAY_PUSH(&lives->open) = ADDR_MAP_OF(struct life);
    return &lives->open.items[account->index];
}

static struct life life_of(const struct ledger *ledger, const struct live_block *block)
{
    const struct site *site = &ledger->sites[block->site];
    bool is_handle = site->via == VIA_VMM || site->via == VIA_ARRAY;
    return (struct life){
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

static void begin(struct lifetimes *lives, const struct account *account, const struct life *life)
{
    struct addr_map *open = open_in(lives, account);
    size_t count_before = open->count;
    struct life *slot = must(addr_map_put(open, lifetime_key(life)));
    if (open->count == count_before) /* as in the ledger, it ends the block at its address */
        lives->ended(lives->context, account, slot, life->from_ns);
    *slot = *life;
    if (lives->began)
        lives->began(lives->context, account, slot, life->from_ns);
}

static void end(struct lifetimes *lives, const struct account *account, struct life *open,
                uint64_t t_ns)
{
    lives->ended(lives->context, account, open, t_ns);
    addr_map_remove(open_in(lives, account), open);
}

static void observe_event(struct lifetimes *lives, const struct ledger *ledger,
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

    struct life life =
        is_mapping ? (struct life){event->addr,           event->size,         event->t_ns,
                                   .stack = event->stack, .level = LEVEL_HELD, .has_address = true,
                                   .is_mapping = true}
                   : life_of(ledger, &item->change.block);
    life.stream = event->stream;
    if (item->change.sign > 0 || event->kind == EVENT_MAP) {
        begin(lives, account, &life);
        return;
    }
    struct life *open = addr_map_get(open_in(lives, account), lifetime_key(&life));
    if (open)
        end(lives, account, open, event->t_ns);
}

typedef ARRAY_OF(struct life) life_list;

/* Marks the snapshot's blocks that are already open, and returns the others. A block is the same
 * one if it has the same key and size, and wasn't allocated since. */
static life_list compare_with_snapshot(struct lifetimes *lives, const struct ledger *ledger,
                                       const struct account *account)
{
    life_list fresh = {0};
    for (enum level level = 0; level < BLOCK_LEVELS; level++) {
        struct live_block block;
        for (size_t cursor = 0; account_next_block(account, level, &cursor, &block);) {
            struct life life = life_of(ledger, &block);
            struct life *open = addr_map_get(open_in(lives, account), lifetime_key(&life));
            if (open && open->size == life.size &&
                (level == LEVEL_HELD || life.from_ns <= open->from_ns))
                open->listed_in = lives->snapshots;
            else
                *ARRAY_PUSH(&fresh) = life;
        }
    }
    return fresh;
}

static void observe_snapshot(struct lifetimes *lives, const struct ledger *ledger,
                             const struct account *account)
{
    life_list fresh = compare_with_snapshot(lives, ledger, account);
    size_t cursor = 0;
    for (struct life *open; (open = addr_map_next(open_in(lives, account), &cursor));) {
        if (open->listed_in == lives->snapshots || open->is_mapping) /* snapshots omit those */
            continue;
        end(lives, account, open, lives->known_ns);
        cursor--;
    }
    FOR_EACH (life, &fresh)
        begin(lives, account, life);
    free(fresh.items);
}

void lifetimes_observe(struct lifetimes *lives, const struct trace *trace, enum item_kind kind,
                       const struct item *item)
{
    const struct ledger *ledger = trace->ledger;
    if (!trace->blocks_known)
        return;
    if (kind == ITEM_EVENT) {
        observe_event(lives, ledger, item);
    } else {
        lives->snapshots++;
        for (uint32_t i = 0; i < ledger->account_count; i++)
            observe_snapshot(lives, ledger, ledger->accounts[i]);
    }
    lives->known_ns = ledger->t_ns;
}

void lifetimes_visit(const struct lifetimes *lives, const struct trace *trace, life_fn *visit)
{
    uint64_t t_ns = trace->blocks_known ? trace->ledger->t_ns : lives->known_ns;
    for (size_t i = 0; i < lives->open.count; i++) {
        size_t cursor = 0;
        for (const struct life *life; (life = addr_map_next(&lives->open.items[i], &cursor));)
            visit(lives->context, trace->ledger->accounts[i], life, t_ns);
    }
}

void lifetimes_clear(struct lifetimes *lives)
{
    FOR_EACH (open, &lives->open)
        addr_map_clear(open);
    free(lives->open.items);
}
