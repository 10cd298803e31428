/* Logs a trace's blocks as it is read, and adds them up by category once they have labels. */
#include "tools/analysis/categories/categories.h"

#include <stdlib.h>

#include "tools/analysis/categories/labels.h"
#include "trace/oom/watch.h"

struct categories *categories_new(void)
{
    struct categories *categories = must_calloc(1, sizeof *categories);
    categories->tape = TAPE_OF(struct log_entry);
    categories->roundings = ADDR_MAP_OF(uint32_t);
    return categories;
}

void categories_free(struct categories *categories)
{
    if (!categories)
        return;
    FOR_EACH (account, &categories->accounts)
        for (int level = 0; level < BLOCK_LEVELS; level++)
            free(account->labels[level].items);
    free(categories->accounts.items);
    free(categories->sites.items);
    addr_map_clear(&categories->roundings);
    tape_clear(&categories->tape);
    free(categories);
}

static void follow_ledger(struct categories *categories, const struct ledger *ledger)
{
    while (categories->accounts.count < ledger->account_count)
        ARRAY_PUSH(&categories->accounts);
    while (categories->sites.count < ledger->site_count) {
        const struct site *site = &ledger->sites[categories->sites.count];
        *ARRAY_PUSH(&categories->sites) =
            (struct site_log){.account = site->account, .level = site->level};
    }
}

static void append(struct categories *categories, struct log_entry entry)
{
    *(struct log_entry *)tape_append(&categories->tape) = entry;
}

/* Returns the change, which wraps around to subtract. */
static struct amount apply_entry(const struct log_entry *entry, struct amount *live)
{
    struct amount more = {entry->bytes, 1};
    if (entry->kind == ENTRY_FREE)
        more = (struct amount){-more.bytes, -more.count};
    else if (entry->kind == ENTRY_SET)
        more = (struct amount){more.bytes - live->bytes, entry->serial - live->count};
    amount_add(live, more);
    return more;
}

static void log_summary(struct categories *categories, const struct ledger *ledger)
{
    categories->has_summary = true;
    for (uint32_t i = 0; i < ledger->site_count; i++) {
        struct amount live = ledger->sites[i].live, *logged = &categories->sites.items[i].live;
        if (live.bytes != logged->bytes || live.count != logged->count)
            append(categories,
                   (struct log_entry){ledger->t_ns, live.bytes, i, live.count, .kind = ENTRY_SET});
        *logged = live;
    }
    append(categories, (struct log_entry){ledger->t_ns, .kind = ENTRY_SUMMARY});
}

static void log_block(struct categories *categories, const struct item *item)
{
    const struct change *change = &item->change;
    struct log_entry entry = {
        item->event.t_ns,   change->block.size,
        change->block.site, change->block.serial,
        item->event.tid,    .kind = change->sign > 0 ? ENTRY_ALLOC : ENTRY_FREE};
    uint32_t *rounding =
        change->sign < 0 ? addr_map_get(&categories->roundings, key_of(&entry)) : NULL;
    if (rounding) {
        entry.rounding = *rounding;
        addr_map_remove(&categories->roundings, rounding);
    } else if (change->sign > 0 && item->event.rounding) {
        entry.rounding = min_u64(item->event.rounding, entry.bytes);
        *(uint32_t *)must(addr_map_put(&categories->roundings, key_of(&entry))) = entry.rounding;
    }
    append(categories, entry);
    apply_entry(&entry, &categories->sites.items[entry.site].live);
    if (entry.kind == ENTRY_ALLOC && !categories->has_summary) {
        struct account_log *account = &categories->accounts.items[change->account->index];
        *ARRAY_PUSH(&account->labels[change->level]) = CATEGORY_OTHER;
        account->allocs++;
    }
}

void categories_observe(struct categories *categories, const struct trace *trace,
                        enum item_kind kind, const struct item *item)
{
    follow_ledger(categories, trace->ledger);
    const struct change *change = &item->change;
    if (kind == ITEM_SUMMARY)
        log_summary(categories, trace->ledger);
    else if (change->sign && change->level != LEVEL_HELD)
        log_block(categories, item);
    else if (item->event.kind == EVENT_OOM && oom_reaches_program(trace->ledger, &item->event))
        append(categories, (struct log_entry){item->event.t_ns, .site = change->account->index,
                                              .kind = ENTRY_FAILURE});
}

static void note_split(void *context, uint32_t account, uint64_t t_ns,
                       const struct category_split *split)
{
    (void)t_ns;
    struct account_categories *result =
        &((struct categories *)context)->accounts.items[account].result;
    if (split_total(split) > split_total(&result->at_peak))
        result->at_peak = *split;
    for (enum category each = 0; each < CATEGORIES; each++) {
        result->most_bytes[each] = max_u64(result->most_bytes[each], split->of[each].bytes);
        result->has_model |= category_is_of_model(each) && split->of[each].bytes;
    }
}

/* A summary doesn't say which blocks are live, so from then on whole sites are counted. */
static void turn_to_estimates(const struct categories *categories, struct category_split *splits)
{
    for (size_t i = 0; i < categories->accounts.count; i++)
        splits[i] = (struct category_split){.is_estimate = true};
    FOR_EACH (site, &categories->sites)
        if (site->counts)
            amount_add(&splits[site->account].of[site->usual], site->live);
}

static void replay_entry(struct categories *categories, const struct log_entry *entry,
                         struct category_split *splits, split_fn *visit, void *context)
{
    if (entry->kind == ENTRY_FAILURE) {
        categories->accounts.items[entry->site].result.at_failure = splits[entry->site];
    } else if (entry->kind == ENTRY_SUMMARY) {
        for (uint32_t i = 0; i < categories->accounts.count; i++)
            visit(context, i, entry->t_ns, &splits[i]);
    } else if (categories->sites.items[entry->site].counts) {
        struct site_log *site = &categories->sites.items[entry->site];
        struct category_split *split = &splits[site->account];
        enum category category =
            split->is_estimate ? site->usual : *label_of(categories, entry->site, entry->serial);
        uint64_t rounding = split->is_estimate ? 0 : entry->rounding;
        rounding = entry->kind == ENTRY_FREE ? -rounding : rounding;
        split_add(split, category, apply_entry(entry, &site->live), rounding);
        if (entry->kind == ENTRY_ALLOC && visit == note_split)
            tally_add(&categories->accounts.items[site->account].result.tallies[category],
                      &(struct tally){1, 0, entry->bytes, entry->bytes, .max_bytes = entry->bytes});
        if (entry->kind != ENTRY_SET)
            visit(context, site->account, entry->t_ns, split);
    }
}

void categories_replay(struct categories *categories, split_fn *visit, void *context)
{
    struct category_split *splits = must_calloc(categories->accounts.count + 1, sizeof *splits);
    FOR_EACH (site, &categories->sites)
        site->live = (struct amount){0};
    tape_rewind(&categories->tape);
    for (const struct log_entry *entry; (entry = tape_next(&categories->tape));) {
        if (entry->kind >= ENTRY_SET && !splits->is_estimate)
            turn_to_estimates(categories, splits);
        replay_entry(categories, entry, splits, visit, context);
    }
    free(splits);
}

/* The peak may lie between two summaries, or lines may be missing. */
static void use_ledgers_peak(struct categories *categories, const struct ledger *ledger,
                             const struct account *account)
{
    struct category_split *at_peak = &categories->accounts.items[account->index].result.at_peak;
    if (split_total(at_peak) == account_main_peak(account))
        return;
    struct category_split split = {.is_estimate = true};
    for (uint32_t i = 0; i < ledger->site_count; i++) {
        const struct site_log *site = &categories->sites.items[i];
        if (site->counts && site->account == account->index)
            amount_add(&split.of[site->usual],
                       site_at_peak(ledger, &ledger->sites[i], account_main_level(account)));
    }
    note_split(categories, account->index, 0, &split);
    *at_peak = split;
}

void categories_finish(struct categories *categories, const struct trace *trace)
{
    const struct ledger *ledger = trace->ledger;
    if (categories->is_finished)
        return;
    categories->is_finished = true;
    follow_ledger(categories, ledger);
    for (uint32_t i = 0; i < ledger->site_count; i++) {
        const struct site *site = &ledger->sites[i];
        categories->sites.items[i].counts =
            site_counts_in(site, account_main_level(ledger->accounts[site->account]));
    }
    labels_assign(categories, trace);
    categories_replay(categories, note_split, categories);
    for (uint32_t i = 0; i < ledger->account_count; i++)
        use_ledgers_peak(categories, ledger, ledger->accounts[i]);
}

struct until {
    struct categories *categories;
    uint64_t t_ns;
};

static void keep_split(void *context, uint32_t account, uint64_t t_ns,
                       const struct category_split *split)
{
    const struct until *until = context;
    if (t_ns <= until->t_ns)
        until->categories->accounts.items[account].result.at_peak = *split;
}

void categories_replace_peaks(struct categories *categories, const struct ledger *ledger,
                              uint64_t t_ns)
{
    categories_replay(categories, keep_split, &(struct until){categories, t_ns});
    for (uint32_t i = 0; i < ledger->account_count; i++)
        use_ledgers_peak(categories, ledger, ledger->accounts[i]);
}

const struct account_categories *categories_of_account(const struct categories *categories,
                                                       uint32_t account)
{
    return &categories->accounts.items[account].result;
}

enum category category_of_site(const struct categories *categories, uint32_t site, bool briefest)
{
    const struct site_log *log = &categories->sites.items[site];
    return briefest ? log->briefest : log->usual;
}
