#include "tools/analysis/leaks/leaks.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "tools/runs/grouping.h"
#include "trace/ledger/phase.h"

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

static bool is_cache(enum growth_kind kind)
{
    return kind == GROWTH_FRAMEWORK_CACHE || kind == GROWTH_DRIVER_POOLS;
}

/* A cache that only follows what is carved from it is no finding of its own. Nor is the memory of
 * destroyed streams and graphs, which only moved there; it still counts in its total. */
static struct trend own_trend(const struct leak_search *search, const struct series *series)
{
    if (series->kind == GROWTH_DRIVER && series->site->via == VIA_POOL && !series->is_total)
        return (struct trend){0};
    struct trend trend = trend_of(&search->set, series);
    bool follows =
        is_cache(series->kind) &&
        2 * (trend.to.tensor_high_bytes - trend.from.tensor_high_bytes) > trend.gained_bytes;
    return follows ? (struct trend){0} : trend;
}

/* Growth may be spread over so many stacks that only their total shows it. Each that gained
 * meanwhile then gets its share. A buffer that is handed from stack to stack stays with the total.
 */
static void judge_total(struct leak_search *search, size_t total)
{
    const struct series *all = search->set.all.items;
    struct trend whole = own_trend(search, &all[total]);
    double bytes = 0;
    bool is_explained = false;
    for (int pass = 0; pass < 2 && whole.verdict >= VERDICT_UNKNOWN; pass++) {
        for (size_t i = total + 1; i < search->set.all.count; i++) {
            if (all[i].is_total || all[i].total != total)
                continue;
            is_explained |= search->trends[i].verdict >= VERDICT_UNKNOWN;
            if (whole.verdict != VERDICT_GROWS || whole.view != VIEW_SURVIVORS ||
                !series_is_sparse(&all[i]))
                continue;
            const struct staircase *floor = &all[i].views[VIEW_BYTE_FLOOR];
            struct gain last = floor->gains.items[floor->gains.count - 1];
            double share = last.tick > whole.from.tick ? (double)last.total.bytes : 0;
            if (pass == 0)
                bytes += share;
            else if (share > 0)
                search->trends[i] = (struct trend){VERDICT_GROWS,
                                                   whole.view,
                                                   whole.from,
                                                   whole.to,
                                                   share,
                                                   last.total,
                                                   {whole.growth.per_step * share / bytes,
                                                    whole.growth.per_second * share / bytes}};
        }
    }
    if (is_explained)
        return;
    if (whole.view == VIEW_BYTE_FLOOR
            ? whole.verdict == VERDICT_GROWS
            : whole.verdict == VERDICT_UNKNOWN && whole.live.count > 4 * MANY_GAINS)
        search->trends[total] = whole;
}

/* Whether a third of its gains or more are multiples of the smallest, as of one token's bytes. */
static bool grows_by_tokens(const struct staircase *floor)
{
    const struct gain *first = floor->gains.items, *last = first + floor->gains.count - 1;
    uint64_t token = UINT64_MAX, multiples = 0;
    for (const struct gain *gain = first; gain < last; gain++)
        token = min_u64(token, gain[1].total.bytes - gain->total.bytes);
    for (const struct gain *gain = first; gain < last; gain++)
        multiples += (gain[1].total.bytes - gain->total.bytes) % token == 0;
    return 3 * multiples >= floor->gains.count;
}

/* During one generation, each layer's keys and values are replaced by larger blocks at every token:
 * in a model's forward pass, or at least by whole tokens. Only certain steps tell that
 * from blocks that are regrown for ever. */
static bool may_be_kv_cache(const struct leak_search *search, const struct series *series,
                            const struct trend *trend)
{
    const struct catalog *catalog = &search->set.trace->catalog;
    return trend->view == VIEW_BYTE_FLOOR && series->kind == GROWTH_IN_USE &&
           trend->live.count > 1 && !search->set.clock.steps->certain &&
           catalog_stack(catalog, series->site->stack)->python &&
           (site_phase(catalog, series->site) == PHASE_FORWARD ||
            grows_by_tokens(&series->views[VIEW_BYTE_FLOOR]));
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
        cache_blocks += may_be_kv_cache(search, &all[i], trend) ? trend->live.count : 0;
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
        bool explained = (is_cache(all[i].kind) || all[i].kind == GROWTH_UNEXPLAINED) &&
                         2 * rates[GROWTH_IN_USE] > rates[all[i].kind];
        if (all[i].site->account != account->index || explained)
            continue;
        add_sawtooth(&found.sawtooths, search, &all[i]);
        if (trend->verdict == VERDICT_NONE)
            continue;
        if (trend->verdict != VERDICT_GROWS) {
            add_to(trend->verdict == VERDICT_UNKNOWN ? &leaks->undecided : &leaks->levelled, search,
                   &all[i], trend);
        } else if (cache_blocks >= MIN_CACHE_BLOCKS && may_be_kv_cache(search, &all[i], trend)) {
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

char *leaks_undecided_reason(const struct leaks *leaks, unsigned memories)
{
    FOR_EACH (leak, &leaks->caches)
        if (memories >> leak->place.memory & 1)
            return must_format("%s at %s is one generation's key-value cache or a leak; run five "
                               "requests or more, and mark each with mempool.step()",
                               format_size(leak->live.bytes).text, leak->line->name);
    FOR_EACH (leak, &leaks->undecided)
        if (memories >> leak->place.memory & 1)
            return must_format(
                leak->is_lost
                    ? "%s left a block or two behind, %s in all, though it frees the rest; %s"
                    : "%s grew to %s, and is neither clearly steady nor clearly level; %s",
                leak->line->name, format_size(leak->live.bytes).text,
                "run it for longer, and mark its steps with mempool.step()");
    FOR_EACH (leak, &leaks->temporaries)
        if (memories >> leak->place.memory & 1)
            return must_format("%s%s keeps rising, to %s so far, though it is freed each time; "
                               "see whether its input grows without bound, as a history does",
                               leak->is_peak ? "the peak" : "what is allocated at ",
                               leak->is_peak ? "" : leak->line->name,
                               format_size(leak->live.bytes).text);
    return NULL;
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
    const struct series *all = search.set.all.items;
    search.trends = must_calloc(search.set.all.count, sizeof *search.trends);
    for (size_t i = search.set.all.count; i-- && !leaks.outline.steps.only_layers;)
        if (all[i].is_total)
            judge_total(&search, i);
        else
            search.trends[i] = own_trend(&search, &all[i]);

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
