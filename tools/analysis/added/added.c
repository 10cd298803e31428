#include "tools/analysis/added/added.h"

#include <string.h>

/* Which of these is an account's main level is known only at the end. */
enum { WATCHED_LEVELS = 2 };
static const enum level watched_levels[WATCHED_LEVELS] = {LEVEL_LIVE, LEVEL_USED};

struct account_watch {
    uint64_t before_bytes[LEVELS];
    uint64_t peak_bytes[WATCHED_LEVELS];
};

/* As the ledger does, a site saves what it had at the peak only when it next changes. */
struct site_watch {
    uint64_t before_bytes, bytes;
    struct {
        uint64_t peak_bytes, bytes;
    } saved[WATCHED_LEVELS];
};

struct watch {
    uint64_t since_ns, unmatched;
    uint64_t calls;        /* allocations and frees so far */
    uint64_t summary_ns;   /* of the last summary */
    bool has_missed_calls; /* a summary since `since_ns` stands for some */
    ARRAY_OF(struct account_watch) accounts;
    ARRAY_OF(struct site_watch) sites;
};

static void update_site(struct watch *watch, const struct ledger *ledger, uint32_t index)
{
    struct site_watch *site = &watch->sites.items[index];
    const struct account_watch *account = &watch->accounts.items[ledger->sites[index].account];
    bool is_before = ledger->t_ns < watch->since_ns;
    uint64_t bytes = ledger->sites[index].live.bytes;
    for (int i = 0; i < WATCHED_LEVELS; i++) {
        if (is_before || site->saved[i].peak_bytes != account->peak_bytes[i])
            site->saved[i].bytes = site->bytes;
        site->saved[i].peak_bytes = is_before ? UINT64_MAX : account->peak_bytes[i];
    }
    site->bytes = bytes;
    site->before_bytes = is_before ? bytes : site->before_bytes;
}

static void update_all_sites(struct watch *watch, const struct ledger *ledger)
{
    for (uint32_t i = 0; i < watch->sites.count; i++)
        update_site(watch, ledger, i);
}

/* A running process that is past its limit has a summary after its latest events, and it often
 * stands for none. */
static void count_calls(struct watch *watch, const struct ledger *ledger, enum item_kind kind)
{
    uint64_t calls = 0;
    for (uint32_t i = 0; i < ledger->account_count; i++)
        for (enum level level = 0; level <= LEVEL_TENSOR; level++)
            calls += ledger->accounts[i]->tallies[level].allocs +
                     ledger->accounts[i]->tallies[level].frees;
    if (kind == ITEM_SUMMARY) {
        watch->has_missed_calls |= calls != watch->calls && ledger->t_ns >= watch->since_ns;
        watch->summary_ns = ledger->t_ns;
    }
    watch->calls = calls;
}

static void observe(struct watch *watch, const struct ledger *ledger, enum item_kind kind,
                    const struct item *item)
{
    while (watch->accounts.count < ledger->account_count)
        ARRAY_PUSH(&watch->accounts);
    while (watch->sites.count < ledger->site_count)
        ARRAY_PUSH(&watch->sites);
    /* An allocation on top of a live block ends that one, whose site the item doesn't name. */
    if (kind == ITEM_SUMMARY || (item->change.sign > 0 && ledger->unmatched != watch->unmatched))
        update_all_sites(watch, ledger);
    else if (item->change.sign && item->change.block.site < watch->sites.count)
        update_site(watch, ledger, item->change.block.site);
    watch->unmatched = ledger->unmatched;
    count_calls(watch, ledger, kind);
    bool is_before = ledger->t_ns < watch->since_ns;
    FOR_EACH (account, &watch->accounts) {
        const uint64_t *bytes = ledger->accounts[account - watch->accounts.items]->bytes;
        if (is_before)
            memcpy(account->before_bytes, bytes, sizeof account->before_bytes);
        for (int i = 0; i < WATCHED_LEVELS; i++)
            account->peak_bytes[i] =
                max_u64(is_before ? 0 : account->peak_bytes[i], bytes[watched_levels[i]]);
    }
}

static uint64_t largest_change(const struct added_line *line)
{
    return max_u64(llabs(line->bytes), llabs(line->peak_bytes));
}

static int most_first(const void *left, const void *right)
{
    const struct added_line *a = left, *b = right;
    int order = LARGER_FIRST(largest_change(a), largest_change(b));
    return order ? order : strverscmp(a->line->name, b->line->name);
}

static struct account_added conclude(struct reading *reading, const struct watch *watch,
                                     const struct account *account)
{
    const struct ledger *ledger = reading->trace.ledger;
    const struct account_watch *watched = &watch->accounts.items[account->index];
    enum level level = account_main_level(account);
    int which = level == LEVEL_USED;
    bool has_runs_peak = account->peaks[level].t_ns >= watch->since_ns; /* exact in summary too */
    struct account_added result = {place_of(account),
                                   watched->before_bytes[level],
                                   account->bytes[level],
                                   has_runs_peak ? account_peak(account, level)
                                                 : watched->peak_bytes[which],
                                   watched->before_bytes[LEVEL_HELD],
                                   account->bytes[LEVEL_HELD],
                                   .lines = {0}};
    struct addr_map lines = ADDR_MAP_OF(struct added_line);
    FOR_EACH_SITE_OF (site, ledger, account) {
        const struct site_watch *had = &watch->sites.items[site - ledger->sites];
        bool has_saved = had->saved[which].peak_bytes == watched->peak_bytes[which];
        uint64_t at_peak = has_runs_peak ? site_at_peak(ledger, site, level).bytes
                           : has_saved   ? had->saved[which].bytes
                                         : had->bytes;
        if (!site_counts_in(site, level) ||
            (had->bytes == had->before_bytes && at_peak == had->before_bytes))
            continue;
        const struct line *line = line_of(reading, site->stack);
        struct added_line *sum = must(addr_map_put(&lines, (uintptr_t)line));
        *sum = (struct added_line){line, sum->bytes + (int64_t)(had->bytes - had->before_bytes),
                                   sum->peak_bytes + (int64_t)(at_peak - had->before_bytes)};
    }
    size_t cursor = 0;
    for (const struct added_line *line; (line = addr_map_next(&lines, &cursor));)
        if (largest_change(line))
            *ARRAY_PUSH(&result.lines) = *line;
    addr_map_clear(&lines);
    ARRAY_SORT(&result.lines, most_first);
    return result;
}

struct added added_since(struct reading *reading, uint64_t since_ns)
{
    struct watch watch = {.since_ns = since_ns};
    const struct trace *trace = &reading->trace;
    struct item item;
    for (enum item_kind kind; (kind = reading_next(reading, &item)) > ITEM_END;)
        observe(&watch, trace->ledger, kind, &item);

    const struct gap *open_gap = trace->in_gap ? &trace->gaps[trace->gap_count - 1] : NULL;
    bool ends_unseen = open_gap && open_gap->to_ns >= since_ns &&
                       open_gap->to_ns > max_u64(open_gap->from_ns, watch.summary_ns);
    struct added added = {reading->process, .is_exact = !watch.has_missed_calls && !ends_unseen};
    for (size_t i = 0; i < watch.accounts.count && !reading->failed; i++)
        *ARRAY_PUSH(&added.accounts) = conclude(reading, &watch, trace->ledger->accounts[i]);
    ARRAY_SORT(&added.accounts, place_compare);
    free(watch.accounts.items);
    free(watch.sites.items);
    return added;
}

void added_clear(struct added *added)
{
    FOR_EACH (account, &added->accounts)
        free(account->lines.items);
    free(added->accounts.items);
}
