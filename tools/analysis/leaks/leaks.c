#include "tools/analysis/leaks/leaks.h"

#include <stdlib.h>
#include <string.h>

enum {
    MIN_GRAPH_STACKS = 3, /* two may be the keys and values of a cache */
    MIN_STEP_BURSTS = 2,
    MIN_TIME_BURSTS = 3, /* without steps, two may be two phases of the program */
    /* Lines that start to grow within a quarter of the trace do so together. */
    TOGETHER_DIVISOR = 4,
};

struct search {
    const struct reading *reading;
    const struct trace *trace;
    struct history *history;
    struct by_line *by_line;
    cache_list caches;
    const struct samples *samples;
    struct account_leaks *accounts; /* by the ledger's index */
    bool *reported;                 /* by row */
    struct rise *rises;             /* by row */
};

static void add_leak(struct search *search, size_t index)
{
    const struct rise *rise = &search->rises[index];
    const struct line_row *line = &search->by_line->rows.items[index];
    struct leak leak = {line->line, rise->growth, .live = rise->live};
    if (rise->largest_site)
        leak.library_line = line_in_library(
            search->reading, search->trace->ledger->sites[rise->largest_site - 1].stack);
    struct account_leaks *account = &search->accounts[line->account];
    *ARRAY_PUSH(&account->lines) = leak;
    growth_add(&account->growth, rise->growth);
    search->reported[index] = true;
}

static void find_pile(struct search *search, size_t index)
{
    const struct samples *samples = search->samples;
    const struct bursts *bursts = &samples->rows[index].bursts;
    /* A pile that is still rising at the end counts too, as in the second epoch of a run. */
    uint64_t piles = bursts->count + (final_climb(samples, &samples->rows[index]) > 0);
    if (samples->source == TICKS_SUMMARIES || samples->is_sequel ||
        bursts->count <= bursts->other_drops ||
        piles < (samples->source == TICKS_STEPS ? MIN_STEP_BURSTS : MIN_TIME_BURSTS))
        return;
    search->reported[index] = true;
    const struct line_row *line = &search->by_line->rows.items[index];
    *ARRAY_PUSH(&search->accounts[line->account].piles) = (struct pile){
        line->line, growth_by_tick(samples, bursts->piled_bytes / bursts->piling_ticks),
        bursts->count, bursts->most_bytes};
}

/* The row of a site that grows in a forward pass, or NO_ROW. Several stacks may share the user's
 * one line, as with a model from a library. */
static uint32_t growing_forward_row(const struct search *search, uint32_t site, uint32_t account)
{
    const struct site *from = &search->trace->ledger->sites[site];
    uint32_t row = search->by_line->row_of_site[site];
    return row != NO_ROW && from->account == account && search->samples->grown_bytes[site] &&
                   search->rises[row].grows && from->owner == OWNER_TORCH &&
                   !(from->flags & FLAG_BACKWARD)
               ? row
               : NO_ROW;
}

static void find_graph(struct search *search, uint32_t account)
{
    uint32_t site_count = search->trace->ledger->site_count;
    size_t earliest = SIZE_MAX, stacks = 0;
    for (uint32_t site = 0, row; site < site_count; site++)
        if ((row = growing_forward_row(search, site, account)) != NO_ROW)
            earliest = min_u64(earliest, search->rises[row].first);

    struct addr_map lines = ADDR_MAP_OF(bool);
    for (uint32_t site = 0, row; site < site_count; site++) {
        if ((row = growing_forward_row(search, site, account)) == NO_ROW ||
            search->rises[row].first > earliest + search->samples->count / TOGETHER_DIVISOR)
            continue;
        must(addr_map_put(&lines, (uintptr_t)search->by_line->rows.items[row].line));
        stacks++;
    }
    struct account_leaks *leaks = &search->accounts[account];
    bool is_graph = stacks >= MIN_GRAPH_STACKS;
    leaks->retained_graph |= is_graph;
    FOR_EACH (leak, &leaks->lines)
        leak->in_graph |= is_graph && addr_map_get(&lines, (uintptr_t)leak->line);
    addr_map_clear(&lines);
}

/* Caches give way before the device is full, so they count as room. Other processes don't. */
static void find_room(const struct trace *trace, const struct account *account,
                      struct account_leaks *leaks)
{
    uint64_t capacity = catalog_device(&trace->catalog, account->device)->total_bytes;
    if (capacity && account->usages)
        capacity =
            min_u64(capacity, account->usage.block + account->at_usage.bytes[LEVEL_HELD] +
                                  account->at_usage.context_bytes + account->at_usage.code_bytes);
    const struct moment *peak = &account->peaks[account_main_level(account)];
    capacity = minus_or_zero(capacity, peak->context_bytes + peak->code_bytes);
    uint64_t limit = trace->catalog.process->limit_bytes;
    if (limit && (limit < capacity || !capacity))
        capacity = limit;
    leaks->room_known = capacity && account->memory == MEMORY_DEVICE;
    leaks->room_bytes = minus_or_zero(capacity, peak->bytes[account_main_level(account)]);
}

uint64_t leaks_left(const struct account_leaks *account, double rate)
{
    double left = account->room_known && rate > 0 ? (double)account->room_bytes / rate : 0x1p63;
    return left < 0x1p63 ? (uint64_t)left : UINT64_MAX;
}

static int fastest_first(const void *left, const void *right)
{
    const struct leak *a = left, *b = right;
    int order = LARGER_FIRST(a->growth.per_step, b->growth.per_step);
    order = order ? order : LARGER_FIRST(a->growth.per_second, b->growth.per_second);
    return order ? order : strcmp(a->line->name, b->line->name);
}

static int largest_first(const void *left, const void *right)
{
    const struct pile *a = left, *b = right;
    int order = LARGER_FIRST(a->most_bytes, b->most_bytes);
    return order ? order : strcmp(a->line->name, b->line->name);
}

/* Adds what the trace or its sequel shows of the lines that aren't reported yet. */
static enum tick_source judge(struct search *search, bool is_sequel)
{
    struct samples *samples =
        samples_take(search->by_line, search->history, search->trace, is_sequel);
    if (caches_take_out(&search->caches, search->by_line, search->history, search->trace,
                        samples)) {
        samples_free(samples);
        samples = samples_take(search->by_line, search->history, search->trace, is_sequel);
    }
    search->samples = samples;
    search->rises = rises_find(search->by_line, search->history, search->trace, samples);
    for (size_t i = 0; i < search->by_line->rows.count; i++) {
        search->rises[i].grows &= !search->reported[i];
        if (samples->source == TICKS_NONE || search->reported[i])
            continue;
        if (search->rises[i].grows)
            add_leak(search, i);
        find_pile(search, i);
    }
    for (uint32_t i = 0; i < search->trace->ledger->account_count; i++)
        if (search->accounts[i].lines.count)
            find_graph(search, i);
    free(search->rises);
    enum tick_source source = samples->source;
    samples_free(samples);
    return source;
}

static void collect(struct search *search, struct leaks *leaks)
{
    const struct ledger *ledger = search->trace->ledger;
    for (uint32_t i = 0; i < ledger->account_count; i++) {
        struct account_leaks *account = &search->accounts[i];
        if (!account->lines.count && !account->piles.count)
            continue;
        account->place = place_of(ledger->accounts[i]);
        find_room(search->trace, ledger->accounts[i], account);
        ARRAY_SORT(&account->lines, fastest_first);
        ARRAY_SORT(&account->piles, largest_first);
        *ARRAY_PUSH(&leaks->accounts) = *account;
    }
    ARRAY_SORT(&leaks->accounts, place_compare);
}

struct leaks leaks_find(struct reading *reading, struct history *history)
{
    const struct trace *trace = &reading->trace;
    struct by_line by_line = by_line_make(reading, line_of);
    struct search search = {
        .reading = reading,
        .trace = trace,
        .by_line = &by_line,
        .accounts = must_calloc(trace->ledger->account_count, sizeof *search.accounts),
        .reported = must_calloc(by_line.rows.count, sizeof *search.reported),
        .history = history,
    };
    struct leaks leaks = {outline_of(reading, history), .source = judge(&search, false)};
    if (leaks.source == TICKS_STEPS)
        judge(&search, true);
    leaks.caches = search.caches;
    collect(&search, &leaks);
    free(search.accounts);
    free(search.reported);
    by_line_clear(&by_line);
    return leaks;
}

void leaks_clear(struct leaks *leaks)
{
    FOR_EACH (account, &leaks->accounts) {
        free(account->lines.items);
        free(account->piles.items);
    }
    free(leaks->accounts.items);
    free(leaks->caches.items);
    free(leaks->outline.gaps.items);
}
