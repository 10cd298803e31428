#include "tools/analysis/leaks/leaks.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "tools/analysis/leaks/all_trends.h"
#include "tools/analysis/leaks/kv_cache.h"
#include "tools/runs/grouping.h"
#include "trace/ledger/phase.h"
#include "trace/oom/breakdown.h"

enum {
    MIN_GRAPH_STACKS = 3, /* two may be the keys and values of a cache */
    MIN_CACHE_BLOCKS = 4, /* a block or two that are regrown for ever are results being joined */
};

struct leak_search {
    struct reading *reading;
    const struct history *history;
    struct series_set set;
    struct trend *trends; /* by series */
    struct leaks *leaks;
    bool with_frames;
    struct addr_map
        places; /* by a hash of list, line, kind and account: the index there plus one */
};

uint64_t whole_bytes(double rate)
{
    return (uint64_t)fmin(fmax(rate + 0.5, 0), 0x1p62);
}

const char *leak_what(const struct leak *leak)
{
    if (leak->kind == GROWTH_IN_USE)
        return NULL;
    if (leak->kind == GROWTH_DRIVER_POOLS)
        return leak->via == VIA_GRAPH ? "graph memory" : "pools";
    return leak->kind == GROWTH_FRAMEWORK_CACHE ? "cache" : driver_memory_title(leak->via);
}

static void growth_add(struct growth *sum, struct growth more)
{
    *sum = (struct growth){sum->per_step + more.per_step, sum->per_second + more.per_second};
}

static struct leak *add_to(leak_list *list, struct leak_search *search, const struct series *series,
                           const struct trend *trend)
{
    const struct site *site = series->site;
    const struct ledger *ledger = search->set.trace->ledger;
    bool reserves = series->kind == GROWTH_DRIVER_POOLS;
    uint32_t stack =
        reserves ? history_reserving_stack(search->history, site - ledger->sites) : site->stack;
    struct leak fresh = {place_of(ledger->accounts[site->account]),
                         reserves && !search->reading->grouping ? line_of(search->reading, stack)
                         : series->is_total && trend->view == VIEW_CEILING
                             ? line_of(search->reading, 0)
                             : group_of_site(search->reading, site, LASTING_BLOCKS, line_of),
                         .kind = series->kind};
    uint64_t key = hash_word(hash_word(0, (uintptr_t)list), (uintptr_t)fresh.line);
    key = hash_word(key, (uint64_t)site->account * GROWTH_KINDS + fresh.kind);
    size_t *place = must(addr_map_put(&search->places, key >> 1));
    if (!*place || !list->items) {
        *ARRAY_PUSH(list) = fresh;
        *place = list->count;
    }
    struct leak *leak = &list->items[*place - 1];
    growth_add(&leak->growth, trend->growth);
    amount_add(&leak->live, trend->live);
    leak->until = trend->to.tick > leak->until.tick ? trend->to : leak->until;
    if (whole_bytes(trend->gained_bytes) > leak->largest_bytes) {
        leak->largest_bytes = whole_bytes(trend->gained_bytes);
        leak->is_lost = trend->view == VIEW_SURVIVORS && trend->live.count <= 2;
        leak->via = site->via;
        leak->owner = site->owner;
        leak->in_private_pool = site->flags & FLAG_CAPTURE;
        leak->mechanism = mechanism_of(ledger, &search->set.trace->catalog, site);
        leak->library_line = line_in_library(search->reading, stack);
        free(leak->frames.items);
        leak->frames =
            search->with_frames ? frames_of(search->reading, stack, true) : (line_list){0};
    }
    return leak;
}

static bool is_forward(const struct series *series, const struct trend *trend)
{
    return series->kind == GROWTH_IN_USE && trend->view != VIEW_BYTE_FLOOR &&
           series->site->owner == OWNER_TORCH && !(series->site->flags & FLAG_BACKWARD);
}

/* One burst counts if the blocks are piling up again, as in a run's second epoch. */
static void add_sawtooth(leak_list *list, struct leak_search *search, const struct series *series)
{
    struct sawtooth saw = series->sawtooth;
    if (series->kind != GROWTH_IN_USE || !saw.bursts ||
        (saw.bursts == 1 && 2 * series->kept.bytes < saw.most_bytes))
        return;
    const struct steps *steps = search->set.clock.steps;
    if (!steps->certain &&
        (!steps->regular || site_phase(&search->set.trace->catalog, series->site) == PHASE_FORWARD))
        return; /* the steps may be layers or tokens */
    struct trend trend = {
        .gained_bytes = saw.bytes,
        .growth = {saw.bytes / saw.steps, saw.bytes / fmax(1, saw.ns) * NS_PER_S}};
    struct sawtooth *sum = &add_to(list, search, series, &trend)->sawtooth;
    sum->bursts = max_u64(sum->bursts, saw.bursts);
    sum->most_bytes += saw.most_bytes;
}

static struct account_leaks collect(struct leak_search *search, const struct account *account)
{
    struct account_leaks found = {.place = place_of(account)};
    struct leaks *leaks = search->leaks;
    const struct series *all = search->set.all.items;
    uint64_t cache_blocks = 0, forward_stacks = 0, backward_stacks = 0;
    double rates[GROWTH_KINDS] = {0};
    for (size_t i = 0; i < search->set.all.count; i++) {
        const struct trend *trend = &search->trends[i];
        if (all[i].site->account != account->index || trend->verdict != VERDICT_GROWS)
            continue;
        cache_blocks += may_be_kv_cache(&search->set, &all[i], trend) ? trend->live.count : 0;
        forward_stacks += is_forward(&all[i], trend);
        backward_stacks += all[i].kind == GROWTH_IN_USE && all[i].site->flags & FLAG_BACKWARD;
        rates[all[i].kind] += trend->growth.per_second;
    }
    found.trains = ledger_saw_backward(search->set.trace->ledger);
    found.retained_graph =
        forward_stacks && forward_stacks + backward_stacks >= MIN_GRAPH_STACKS && found.trains;
    found.keeps_gradients = backward_stacks > 0;

    for (size_t i = 0; i < search->set.all.count; i++) {
        const struct trend *trend = &search->trends[i];
        /* The cache, and the driver's rounding, grow with what is in use. */
        bool explained = (growth_is_cache(all[i].kind) || all[i].kind == GROWTH_UNEXPLAINED) &&
                         2 * rates[GROWTH_IN_USE] > rates[all[i].kind];
        if (all[i].site->account != account->index || explained)
            continue;
        add_sawtooth(&found.sawtooths, search, &all[i]);
        if (trend->verdict == VERDICT_NONE)
            continue;
        if (trend->verdict != VERDICT_GROWS) {
            add_to(trend->verdict == VERDICT_UNKNOWN ? &leaks->undecided : &leaks->levelled, search,
                   &all[i], trend);
        } else if (cache_blocks >= MIN_CACHE_BLOCKS &&
                   may_be_kv_cache(&search->set, &all[i], trend)) {
            add_to(&leaks->caches, search, &all[i], trend);
        } else {
            add_to(&found.lines, search, &all[i], trend)->in_graph |=
                found.retained_graph && is_forward(&all[i], trend);
            growth_add(&found.growth, trend->growth);
        }
    }
    return found;
}

/* For an account with no other finding, since whatever stays raises the ceiling too. */
static void find_temporaries(struct leak_search *search, const struct account *account)
{
    leak_list *list = &search->leaks->temporaries;
    size_t had = list->count;
    for (size_t i = search->set.all.count; i--;) {
        const struct series *series = &search->set.all.items[i];
        /* Summaries have exact highs of the total alone. */
        bool shows_highs =
            !series->is_total || (search->set.trace->gap_count && list->count == had);
        if (series->site->account != account->index || !shows_highs)
            continue;
        struct trend trend = trend_of_highs(&search->set, series);
        if (trend.verdict == VERDICT_UNKNOWN)
            add_to(list, search, series, &trend)->is_peak = series->is_total;
    }
}

static int fastest_first(const void *left, const void *right)
{
    const struct leak *a = left, *b = right;
    int order = LARGER_FIRST(a->growth.per_second, b->growth.per_second);
    return order ? order : strcmp(a->line->name, b->line->name);
}

static int largest_first(const void *left, const void *right)
{
    const struct leak *a = left, *b = right;
    int order = LARGER_FIRST(a->live.bytes + a->sawtooth.most_bytes,
                             b->live.bytes + b->sawtooth.most_bytes);
    return order ? order : strcmp(a->line->name, b->line->name);
}

struct leaks leaks_find(struct reading *reading, struct history *history, bool with_frames)
{
    const struct trace *trace = &reading->trace;
    struct leaks leaks = {.outline = outline_of(reading, history)};
    struct leak_search search = {reading,         history,     series_gather(trace, history),
                                 .leaks = &leaks, with_frames, ADDR_MAP_OF(size_t)};
    lines_choose(reading);
    search.trends = all_trends(&search.set);

    for (uint32_t i = 0; i < trace->ledger->account_count; i++) {
        size_t doubts = leaks.undecided.count + leaks.caches.count;
        struct account_leaks found = collect(&search, trace->ledger->accounts[i]);
        if (!found.lines.count && doubts == leaks.undecided.count + leaks.caches.count &&
            !leaks.outline.steps.only_layers)
            find_temporaries(&search, trace->ledger->accounts[i]);
        leaks_find_room(trace, trace->ledger->accounts[i], &found);
        ARRAY_SORT(&found.lines, fastest_first);
        ARRAY_SORT(&found.sawtooths, largest_first);
        leaks.verdict = found.lines.count ? VERDICT_GROWS : leaks.verdict;
        if (found.lines.count || found.sawtooths.count)
            *ARRAY_PUSH(&leaks.accounts) = found;
    }
    ARRAY_SORT(&leaks.accounts, place_compare);
    ARRAY_SORT(&leaks.levelled, largest_first);
    ARRAY_SORT(&leaks.undecided, largest_first);
    ARRAY_SORT(&leaks.caches, largest_first);
    ARRAY_SORT(&leaks.temporaries, largest_first);
    blind_spots_find(&search.set, leaks.blind_spots);
    if (leaks.undecided.count || leaks.caches.count || leaks.temporaries.count ||
        memchr(leaks.blind_spots, true, BLIND_SPOTS))
        leaks.verdict = max_u64(leaks.verdict, VERDICT_UNKNOWN);
    if (leaks.levelled.count)
        leaks.verdict = max_u64(leaks.verdict, VERDICT_LEVELS_OFF);
    free(search.trends);
    addr_map_clear(&search.places);
    series_clear(&search.set);
    return leaks;
}

static void list_clear(leak_list *list)
{
    FOR_EACH (leak, list)
        free(leak->frames.items);
    free(list->items);
}

void leaks_clear(struct leaks *leaks)
{
    FOR_EACH (account, &leaks->accounts) {
        list_clear(&account->lines);
        list_clear(&account->sawtooths);
    }
    list_clear(&leaks->levelled);
    list_clear(&leaks->undecided);
    list_clear(&leaks->caches);
    list_clear(&leaks->temporaries);
    free(leaks->accounts.items);
    free(leaks->outline.gaps.items);
}
