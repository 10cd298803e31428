#include "trace/read/restore.h"

#include <string.h>

#include "base/units.h"
#include "trace/ledger/driver.h"
#include "trace/ledger/moves.h"
#include "trace/read/graph_warm_up.h"

/* Staged lines are packed, each after a byte for its kind, since a snapshot has many small ones. */
static const size_t record_bytes[SUMMARY_LINE_KINDS] = {
    [LINE_ACCOUNT] = sizeof(struct account_line), [LINE_MOMENT] = sizeof(struct moment_line),
    [LINE_KEPT] = sizeof(struct kept_line),       [LINE_SITE] = sizeof(struct site_line),
    [LINE_PART] = sizeof(struct part_line),       [LINE_BLOCK] = sizeof(struct block_line),
};

bool restore_stage(struct restoring *restoring, const struct catalog *catalog,
                   enum summary_line_kind kind, const struct value *line, struct parse_error *fault)
{
    union summary_line record;
    memset(&record, 0, record_bytes[kind]);
    if (!parse_fields(line, &summary_layouts[kind], &record, fault))
        return false;
    /* These three begin with a site's name. */
    if (restoring->warm_up_function &&
        (kind == LINE_SITE || kind == LINE_PART || kind == LINE_BLOCK))
        graph_warm_up_mark_site(catalog, restoring->warm_up_function, &record.site.name.key);
    text_append(&restoring->staged, &(char){kind}, 1);
    text_append(&restoring->staged, (const char *)&record, record_bytes[kind]);
    restoring->lines++;
    return !restoring->staged.failed || parse_error_set(fault, NO_HOST_MEMORY);
}

/* An account's totals by its own line and by its blocks, to be checked against its sites. */
struct cross_check {
    uint64_t claimed[LEVELS];
    uint64_t in_blocks[BLOCK_LEVELS];
    bool has_process_peak; /* the summaries of release 0.1 don't */
};

struct applying {
    struct ledger *ledger;
    struct cross_check checks[MEMORY_KINDS * (MAX_DEVICES + 1)]; /* by the account's index */
};

/* Totals and tallies come from the sites, and moments and events from lines of their own. */
static bool apply_account(struct applying *applying, const struct account_line *line)
{
    struct account *account =
        ledger_open_account(applying->ledger, line->account.device, line->account.memory);
    if (!account)
        return false;
    memcpy(applying->checks[account->index].claimed, line->account.bytes, sizeof account->bytes);
    account->context_bytes = line->account.context_bytes;
    account->code_bytes = line->account.code_bytes;
    account->slack_bytes = line->account.slack_bytes;
    account->reserved_bytes = line->account.reserved_bytes;
    account->contexts_made = line->account.contexts_made;
    account->usages = line->account.usages;
    account->failures = line->account.failures;
    account->retries = line->account.retries;
    account->missed = line->account.missed;
    account->missed_bytes = line->account.missed_bytes;
    return true;
}

static bool apply_moment(struct applying *applying, const struct moment_line *line)
{
    struct account *account = ledger_open_account(applying->ledger, line->device, line->memory);
    if (!account)
        return false;
    struct moment *moment =
        line->of == MOMENT_OF_USAGE ? &account->at_usage : &account->peaks[line->of];
    *moment = line->moment;
    uint64_t *bytes = moment->bytes;
    bytes[LEVEL_DRIVER] = max_u64(bytes[LEVEL_DRIVER], moment->context_bytes + moment->code_bytes);
    bytes[LEVEL_PROCESS] = bytes[LEVEL_HELD] + bytes[LEVEL_DRIVER];
    applying->checks[account->index].has_process_peak |= line->of == LEVEL_PROCESS;
    return true;
}

static bool apply_kept(struct ledger *ledger, const struct kept_line *line)
{
    struct event event = line->event;
    struct account *account = ledger_open_account(ledger, event.device, event.memory);
    if (!account)
        return false;
    event.kind = line->as == KEPT_USAGE     ? EVENT_USAGE
                 : line->as == KEPT_FAILURE ? EVENT_OOM
                                            : EVENT_CONTEXT;
    if (line->as != KEPT_CONTEXT) {
        *(line->as == KEPT_USAGE     ? &account->usage
          : line->as == KEPT_FAILURE ? &account->failure
                                     : &account->first_context) = event;
        return true;
    }
    struct live_context *context = addr_map_put(&ledger->contexts, event.addr);
    if (context)
        *context = (struct live_context){event, line->code_bytes};
    return context;
}

static struct site *open_site(struct ledger *ledger, const struct site_name *name)
{
    struct account *account = ledger_open_account(ledger, name->device, name->memory);
    return account ? account_open_site(ledger, account, &name->key) : NULL;
}

static struct tally tally_since(const struct tally *now, const struct tally *before)
{
    struct tally more = *now;
    more.allocs -= before->allocs;
    more.frees -= before->frees;
    more.sum_bytes -= before->sum_bytes;
    more.hits -= before->hits;
    more.timed_frees -= before->timed_frees;
    more.dur_ns -= before->dur_ns;
    more.wait_ns -= before->wait_ns;
    return more;
}

static bool apply_site(struct applying *applying, const struct site_line *line)
{
    struct ledger *ledger = applying->ledger;
    struct site *site = open_site(ledger, &line->name);
    if (!site)
        return false;
    struct account *account = ledger->accounts[site->account];
    struct tally more = tally_since(&line->tally, &site->tally);
    tally_add(&account->tallies[site->level], &more);
    for (int level = 0; level < LEVELS; level++) {
        if (site_counts_in(site, level))
            account->bytes[level] += line->live.bytes - site->live.bytes;
        bool in_line = applying->checks[site->account].has_process_peak ||
                       (level != LEVEL_DRIVER && level != LEVEL_PROCESS);
        site->saved[level].amount =
            in_line ? line->at_peak[level] : site_at_peak(ledger, site, level);
        site->saved[level].peak_id = account_peak_id(account, level);
    }
    site->live = line->live;
    site->tally = line->tally;
    return true;
}

static bool apply_part(struct ledger *ledger, const struct part_line *line)
{
    const struct site *site = open_site(ledger, &line->name);
    uint32_t id = site ? ledger_open_part(ledger, site, line->label) : 0;
    if (!id)
        return site && line->label == 0;
    struct part *part = &ledger->parts[id - 1];
    part->live = line->live;
    for (int level = 0; level < LEVELS; level++)
        part->saved[level] = (struct saved_amount){
            account_peak_id(ledger->accounts[site->account], level), line->at_peak[level]};
    return true;
}

static bool apply_block(struct applying *applying, const struct block_line *line)
{
    struct ledger *ledger = applying->ledger;
    const struct site *site = open_site(ledger, &line->name);
    if (!site)
        return false;
    struct live_block block = line->block, old;
    block.site = site - ledger->sites;
    block.part = ledger_open_part(ledger, site, line->label);
    block.block = site->level == LEVEL_LIVE ? max_u64(block.block, block.size) : block.size;
    enum store_result result =
        account_store_block(ledger->accounts[site->account], site->level, site->via, &block, &old);
    applying->checks[site->account].in_blocks[site->level] += result == STORE_NEW ? block.size : 0;
    return result != STORE_NO_MEMORY;
}

static bool apply_line(struct applying *applying, enum summary_line_kind kind,
                       const union summary_line *line)
{
    switch (kind) {
    case LINE_ACCOUNT:
        return apply_account(applying, &line->account);
    case LINE_MOMENT:
        return apply_moment(applying, &line->moment);
    case LINE_KEPT:
        return apply_kept(applying->ledger, &line->kept);
    case LINE_SITE:
        return apply_site(applying, &line->site);
    case LINE_PART:
        return apply_part(applying->ledger, &line->part);
    default:
        return apply_block(applying, &line->block);
    }
}

static void take_as_process_peak(struct ledger *ledger, struct account *account, enum level level)
{
    if (!is_process_peak(account->peaks[level].bytes, &account->peaks[LEVEL_PROCESS]))
        return;
    account->peaks[LEVEL_PROCESS] = account->peaks[level];
    for (struct site *site = ledger->sites; site < ledger->sites + ledger->site_count; site++) {
        if (site->account == account->index) {
            site->saved[LEVEL_PROCESS].amount = site_at_peak(ledger, site, level);
            site->saved[LEVEL_PROCESS].peak_id = account_peak_id(account, LEVEL_PROCESS);
        }
    }
}

/* Release 0.1 has totals for the driver's memory, but no sites or peaks. The process's peak is then
 * the highest of the moments that it does have. */
static bool derive_process(struct ledger *ledger, struct account *account,
                           struct cross_check *check)
{
    take_as_process_peak(ledger, account, LEVEL_HELD);
    take_as_process_peak(ledger, account, LEVEL_USED);
    if (!ledger_match_driver_sites(ledger, account))
        return false;
    if (is_process_peak(account->bytes, &account->peaks[LEVEL_PROCESS]))
        account->peaks[LEVEL_PROCESS] = account_now(ledger, account);
    check->claimed[LEVEL_DRIVER] = account->bytes[LEVEL_DRIVER];
    return true;
}

static bool adds_up(const struct account *account, const struct cross_check *check, bool snapshot)
{
    for (int level = 0; level < LEVELS; level++)
        if ((level != LEVEL_PROCESS && account->bytes[level] != check->claimed[level]) ||
            account->bytes[level] > account_peak(account, level))
            return false;
    /* Held bytes include reservations, which are not blocks. */
    return !snapshot || (check->in_blocks[LEVEL_HELD] <= account->bytes[LEVEL_HELD] &&
                         check->in_blocks[LEVEL_LIVE] == account->bytes[LEVEL_LIVE] &&
                         check->in_blocks[LEVEL_TENSOR] == account->bytes[LEVEL_TENSOR]);
}

bool restore_finish(struct restoring *restoring, const struct closing_line *closing,
                    struct ledger *ledger, struct parse_error *fault)
{
    if (closing->lines != restoring->lines)
        return parse_error_set(fault, "this summary should have %llu lines before it, but has %llu",
                               (unsigned long long)closing->lines,
                               (unsigned long long)restoring->lines);
    ledger_forget_blocks(ledger);
    addr_map_clear(&ledger->contexts);

    struct applying applying = {.ledger = ledger};
    for (size_t at = 0; at < restoring->staged.size;) {
        enum summary_line_kind kind = (unsigned char)restoring->staged.data[at++];
        union summary_line line;
        memcpy(&line, restoring->staged.data + at, record_bytes[kind]);
        at += record_bytes[kind];
        if (!apply_line(&applying, kind, &line))
            return parse_error_set(fault, NO_HOST_MEMORY);
    }
    ledger->t_ns = max_u64(ledger->t_ns, closing->t_ns);
    for (uint32_t i = 0; i < ledger->account_count; i++)
        if (!applying.checks[i].has_process_peak &&
            !derive_process(ledger, ledger->accounts[i], &applying.checks[i]))
            return parse_error_set(fault, NO_HOST_MEMORY);
    for (uint32_t i = 0; i < ledger->account_count; i++)
        if (!adds_up(ledger->accounts[i], &applying.checks[i], closing->kind != SUMMARY_TOTALS))
            return parse_error_set(fault,
                                   "this summary doesn't add up: lines before it were changed or "
                                   "removed");

    ledger->events = closing->events;
    ledger->steps = closing->steps;
    ledger->unmatched = closing->unmatched;
    restoring->staged.size = restoring->lines = 0;
    return true;
}
