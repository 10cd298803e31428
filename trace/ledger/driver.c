#include "trace/ledger/driver.h"

#include "trace/ledger/moves.h"
#include "trace/ledger/tables.h"

/* The account's total that bytes of this kind count in. The remainder has none of its own. */
static uint64_t *total_of(struct account *account, enum via via)
{
    return via == VIA_REMAINDER ? NULL
           : via == VIA_CONTEXT ? &account->context_bytes
                                : &account->code_bytes;
}

static struct site *site_of(struct ledger *ledger, struct account *account,
                            const struct event *event, enum via via)
{
    struct site_key key = {event->stack, event->scope, LEVEL_DRIVER, event->owner, via, 0};
    return account_open_site(ledger, account, &key);
}

/* Returns the change that it made, since a site can't lose more than it has. */
static int64_t resize(struct ledger *ledger, struct site *site, int64_t bytes)
{
    struct account *account = ledger->accounts[site->account];
    if (bytes < 0)
        bytes = -(int64_t)min_u64(-bytes, site->live.bytes);
    site->changed = true; /* it may be new */
    if (bytes == 0)
        return 0;
    struct tally tally = {.frees = 1};
    if (bytes > 0)
        tally = (struct tally){1, .sum_bytes = bytes, .min_bytes = bytes, .max_bytes = bytes};
    tally_add(&site->tally, &tally);
    tally_add(&account->tallies[LEVEL_DRIVER], &tally);

    uint64_t *total = total_of(account, site->via);
    if (total)
        *total += bytes;
    /* The count is of charges less releases, and a release may take any part of the bytes. */
    uint64_t count = bytes > 0                       ? site->live.count + 1
                     : site->live.bytes + bytes == 0 ? 0
                                                     : max_u64(site->live.count - 1, 1);
    move_bytes(ledger, account, site, bytes, count - site->live.count);
    return bytes;
}

static enum ledger_status apply(struct ledger *ledger, struct site *site, int64_t bytes,
                                struct change *change)
{
    if (!site)
        return LEDGER_NO_MEMORY;
    change->driver_bytes = resize(ledger, site, bytes);
    change->level = LEVEL_DRIVER;
    change->block = (struct live_block){.site = site - ledger->sites};
    return LEDGER_OK;
}

/* Takes bytes that no event gave a site for from the sites of one total, the newest first. */
static void drain(struct ledger *ledger, struct account *account, const uint64_t *total,
                  uint64_t bytes)
{
    for (uint32_t i = ledger->site_count; bytes && i--;) {
        struct site *site = &ledger->sites[i];
        if (site->account == account->index && site->level == LEVEL_DRIVER &&
            total_of(account, site->via) == total)
            bytes += resize(ledger, site, -(int64_t)min_u64(bytes, MAX_TOTAL_BYTES));
    }
}

static struct account *account_of(const struct ledger *ledger, const struct live_context *context)
{
    return ledger_account(ledger, context->made.device, context->made.memory);
}

static void end_context(struct ledger *ledger, uint64_t handle)
{
    struct live_context *context = addr_map_get(&ledger->contexts, handle);
    if (!context)
        return;
    struct account *account = account_of(ledger, context);
    struct site *site = site_of(ledger, account, &context->made, VIA_CONTEXT);
    int64_t change = site ? resize(ledger, site, -(int64_t)context->made.size) : 0;
    drain(ledger, account, &account->context_bytes, context->made.size + change);
    drain(ledger, account, &account->code_bytes, context->code_bytes);
    if (account->context_bytes == 0)
        drain(ledger, account, total_of(account, VIA_REMAINDER), MAX_TOTAL_BYTES);
    addr_map_remove(&ledger->contexts, context);
}

static enum ledger_status begin_context(struct ledger *ledger, const struct event *event,
                                        struct change *change)
{
    end_context(ledger, event->addr);
    struct live_context *context = addr_map_put(&ledger->contexts, event->addr);
    if (!context)
        return LEDGER_NO_MEMORY;
    struct account *account = change->account;
    context->made = *event;
    if (account->contexts_made++ == 0)
        account->first_context = *event;
    return apply(ledger, site_of(ledger, account, event, VIA_CONTEXT), event->size, change);
}

static enum ledger_status change_code(struct ledger *ledger, const struct event *event,
                                      int64_t bytes, struct change *change)
{
    if (event->via == VIA_CONTEXT || event->via == VIA_REMAINDER)
        return LEDGER_INVALID;
    struct live_context *context = addr_map_get(&ledger->contexts, event->addr);
    if (context)
        change->account = account_of(ledger, context);
    enum ledger_status status =
        apply(ledger, site_of(ledger, change->account, event, event->via), bytes, change);
    if (context && change->driver_bytes < 0)
        context->code_bytes = minus_or_zero(context->code_bytes, -change->driver_bytes);
    else if (context)
        context->code_bytes += change->driver_bytes;
    return status;
}

static enum ledger_status note_usage(struct ledger *ledger, const struct event *event,
                                     struct change *change)
{
    struct account *account = change->account;
    uint64_t named = account->context_bytes + account->code_bytes;
    int64_t growth = (int64_t)(minus_or_zero(event->size, account->bytes[LEVEL_HELD] + named) -
                               (account->bytes[LEVEL_DRIVER] - named));
    enum ledger_status status = LEDGER_OK;
    if (event->size && growth)
        status = apply(ledger, site_of(ledger, account, &(struct event){0}, VIA_REMAINDER), growth,
                       change);
    account->usage = *event;
    account->at_usage = account_now(ledger, account);
    account->usages++;
    return status;
}

enum ledger_status ledger_apply_driver(struct ledger *ledger, const struct event *event,
                                       struct change *change)
{
    if (event->size > MAX_EVENT_BYTES || change->account->bytes[LEVEL_DRIVER] > MAX_TOTAL_BYTES)
        return LEDGER_INVALID;
    switch (event->kind) {
    case EVENT_CONTEXT:
        return begin_context(ledger, event, change);
    case EVENT_CODE:
        return change_code(ledger, event, event->size, change);
    case EVENT_CODE_FREE:
        return change_code(ledger, event, -(int64_t)event->size, change);
    case EVENT_USAGE:
        return note_usage(ledger, event, change);
    default:
        end_context(ledger, event->addr);
        return LEDGER_OK;
    }
}

static bool match_total(struct ledger *ledger, struct account *account, uint64_t claimed,
                        enum via via)
{
    uint64_t *total = total_of(account, via);
    drain(ledger, account, total, minus_or_zero(*total, claimed));
    if (*total >= claimed)
        return true;
    struct site *site = site_of(ledger, account, &(struct event){0}, via);
    if (site)
        resize(ledger, site, (int64_t)min_u64(claimed - *total, MAX_TOTAL_BYTES));
    return site;
}

bool ledger_match_driver_sites(struct ledger *ledger, struct account *account)
{
    uint64_t context_bytes = account->context_bytes, code_bytes = account->code_bytes;
    account->context_bytes = account->code_bytes = 0;
    FOR_EACH_SITE_OF (site, ledger, account)
        if (site->level == LEVEL_DRIVER && site->via != VIA_REMAINDER)
            *total_of(account, site->via) += site->live.bytes;
    return match_total(ledger, account, context_bytes, VIA_CONTEXT) &&
           match_total(ledger, account, code_bytes, VIA_MALLOC);
}
