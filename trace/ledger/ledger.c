/* How events change the ledger's blocks. Its tables are in tables.c, and the driver's own
 * memory in driver.c. */
#include "trace/ledger/ledger.h"

#include "base/macros.h"
#include "base/units.h"
#include "trace/ledger/driver.h"
#include "trace/ledger/moves.h"
#include "trace/ledger/tables.h"

static void count_alloc(struct tally *tally, const struct event *event)
{
    tally_add(tally, &(struct tally){.allocs = 1,
                                     .sum_bytes = event->size,
                                     .min_bytes = event->size,
                                     .max_bytes = event->size,
                                     .hits = !!(event->flags & FLAG_HIT),
                                     .dur_ns = event->dur_ns,
                                     .wait_ns = event->wait_ns});
}

static void count_time(struct tally *tally, const struct event *event)
{
    tally->timed_frees++;
    tally->dur_ns += event->dur_ns;
    tally->wait_ns += event->wait_ns;
}

static struct site *site_of(struct ledger *ledger, struct account *account,
                            const struct event *event, enum level level)
{
    struct site_key key = {.level = level, .via = event->via};
    if (!is_reservation(level, event->via))
        key = (struct site_key){event->stack, event->scope, level,
                                event->owner, event->via,   event->flags & SITE_FLAGS};
    return account_open_site(ledger, account, &key);
}

/* A release and an acquire that only change a block's size are no calls to the driver. */
static bool is_resize(const struct event *event, enum level level)
{
    return level == LEVEL_HELD && event->flags & FLAG_HIT;
}

static void drop_block(struct ledger *ledger, struct account *account,
                       const struct live_block *block, bool counts_as_free)
{
    struct site *site = &ledger->sites[block->site];
    move_part(ledger, account, block, -1);
    move_bytes(ledger, account, site, -block->size, -UINT64_C(1));
    account->slack_bytes -= block->block - block->size;
    site->tally.frees += counts_as_free;
    account->tallies[site->level].frees += counts_as_free;
}

/* Adds the block to the account's table, and frees any that had its address. */
static bool insert_block(struct ledger *ledger, struct account *account, enum level level,
                         enum via via, const struct live_block *block)
{
    struct live_block old;
    enum store_result result = account_store_block(account, level, via, block, &old);
    if (UNLIKELY(result == STORE_REPLACED)) {
        drop_block(ledger, account, &old, true);
        ledger->unmatched++;
    }
    return result != STORE_NO_MEMORY;
}

static enum ledger_status begin_block(struct ledger *ledger, const struct event *event,
                                      enum level level, struct change *change)
{
    struct account *account = change->account;
    if (event->size > MAX_EVENT_BYTES || event->addr == ADDR_MAP_NO_KEY ||
        account->bytes[level] > MAX_TOTAL_BYTES)
        return LEDGER_INVALID;
    struct site *site = site_of(ledger, account, event, level);
    if (!site)
        return LEDGER_NO_MEMORY;
    change->block = (struct live_block){
        .addr = event->addr,
        .size = event->size,
        .block = level == LEVEL_LIVE ? max_u64(event->block, event->size) : event->size,
        .t_ns = level == LEVEL_HELD ? 0 : ledger->t_ns,
        .site = site - ledger->sites,
        .serial = account->tallies[level].allocs,
        .part =
            event->label && level != LEVEL_HELD ? ledger_open_part(ledger, site, event->label) : 0,
    };
    bool reservation = is_reservation(level, event->via);
    if (!reservation && !insert_block(ledger, account, level, event->via, &change->block))
        return LEDGER_NO_MEMORY;

    if (LIKELY(!is_resize(event, level))) {
        count_alloc(&site->tally, event);
        count_alloc(&account->tallies[level], event);
    }
    account->slack_bytes += change->block.block - event->size;
    move_part(ledger, account, &change->block, 1);
    move_bytes(ledger, account, site, event->size, !reservation);
    change->sign = 1;
    change->level = level;
    return LEDGER_OK;
}

/* The account that had the block: the event's, or that of another device, since a program may free
 * from any. */
static struct account *take_block(struct ledger *ledger, const struct event *event,
                                  enum level level, struct live_block *block)
{
    struct account *named = ledger_account(ledger, event->device, event->memory);
    if (named && account_take_block(named, level, event->via, event->addr, block))
        return named;
    for (uint32_t i = 0; i < ledger->account_count; i++) {
        struct account *other = ledger->accounts[i];
        if (other != named && other->memory == event->memory &&
            account_take_block(other, level, event->via, event->addr, block))
            return other;
    }
    return NULL;
}

static enum ledger_status end_block(struct ledger *ledger, const struct event *event,
                                    enum level level, struct change *change)
{
    struct account *account = take_block(ledger, event, level, &change->block);
    if (!account) {
        ledger->unmatched++;
        return LEDGER_UNMATCHED;
    }
    drop_block(ledger, account, &change->block, !is_resize(event, level));
    if (event->dur_ns | event->wait_ns) {
        struct site *charged = event->stack ? site_of(ledger, account, event, level) : NULL;
        if (!charged)
            charged = &ledger->sites[change->block.site];
        charged->changed = true;
        count_time(&charged->tally, event);
        count_time(&account->tallies[level], event);
    }
    change->account = account;
    change->sign = -1;
    change->level = level;
    return LEDGER_OK;
}

static enum ledger_status shrink_reservation(struct ledger *ledger, const struct event *event,
                                             struct change *change)
{
    struct site *site = site_of(ledger, change->account, event, LEVEL_HELD);
    if (!site)
        return LEDGER_NO_MEMORY;
    uint64_t bytes = min_u64(event->size, site->live.bytes);
    struct tally call = {.frees = 1, .dur_ns = event->dur_ns, .wait_ns = event->wait_ns};
    move_bytes(ledger, change->account, site, -bytes, 0);
    tally_add(&site->tally, &call);
    tally_add(&change->account->tallies[LEVEL_HELD], &call);
    change->block =
        (struct live_block){.size = bytes, .block = bytes, .site = site - ledger->sites};
    change->sign = -1;
    change->level = LEVEL_HELD;
    return LEDGER_OK;
}

static enum ledger_status apply_to_account(struct ledger *ledger, const struct event *event,
                                           struct change *change)
{
    struct account *account = change->account;
    switch (event->kind) {
    case EVENT_ACQUIRE:
        return begin_block(ledger, event, LEVEL_HELD, change);
    case EVENT_RELEASE:
        return shrink_reservation(ledger, event, change);
    case EVENT_ALLOC:
        return begin_block(ledger, event, LEVEL_LIVE, change);
    case EVENT_TENSOR_ALLOC:
        account->reserved_bytes = event->block;
        return begin_block(ledger, event, LEVEL_TENSOR, change);
    case EVENT_CONTEXT:
    case EVENT_CONTEXT_END:
    case EVENT_CODE:
    case EVENT_CODE_FREE:
    case EVENT_USAGE:
        return ledger_apply_driver(ledger, event, change);
    case EVENT_OOM:
        account->failure = *event;
        account->failures++;
        account->retries += event_fills_cache(event);
        break;
    case EVENT_MISSED:
        account->missed++;
        account->missed_bytes += event->size;
        break;
    default:
        break;
    }
    return LEDGER_OK;
}

static bool is_in_range(const struct event *event)
{
    return event->kind < EVENT_KINDS && event->memory < MEMORY_KINDS && event->via < VIAS &&
           event->owner < OWNERS && event->device >= NO_DEVICE && event->device < MAX_DEVICES &&
           (event->stack | event->scope | event->label) <= CATALOG_MAX_ID;
}

enum ledger_status ledger_apply(struct ledger *ledger, const struct event *event,
                                struct change *change)
{
    struct change ignored;
    if (!change)
        change = &ignored;
    change->account = NULL;
    change->sign = 0;
    change->driver_bytes = 0;
    if (UNLIKELY(!is_in_range(event)))
        return LEDGER_INVALID;
    ledger->t_ns = max_u64(ledger->t_ns, event->t_ns);
    ledger->events++;

    if (event->kind == EVENT_FREE)
        return end_block(ledger, event, LEVEL_LIVE, change);
    if (event->kind == EVENT_RELEASE && !is_reservation(LEVEL_HELD, event->via))
        return end_block(ledger, event, LEVEL_HELD, change);
    if (event->kind == EVENT_TENSOR_FREE) {
        enum ledger_status status = end_block(ledger, event, LEVEL_TENSOR, change);
        if (status == LEDGER_OK)
            change->account->reserved_bytes = event->block;
        return status;
    }
    if (event->kind == EVENT_STEP) {
        ledger->steps++;
        return LEDGER_OK;
    }
    change->account = ledger_open_account(ledger, event->device, event->memory);
    return change->account ? apply_to_account(ledger, event, change) : LEDGER_NO_MEMORY;
}
