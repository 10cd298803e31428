#include "tools/analysis/leaks/series.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "tools/analysis/history/step_sites.h"

enum {
    MIN_BURST_BLOCKS = 4,
    MIN_BURST_STEPS = 3,
    MIN_ALLOCS = 10, /* with fewer, a stack's range and largest blocks aren't worth their memory */
};

static enum growth_kind kind_of(const struct ledger *ledger, const struct site *site)
{
    if (site->level == LEVEL_HELD)
        return GROWTH_DRIVER_POOLS;
    if (site->level == LEVEL_DRIVER)
        return site->via == VIA_REMAINDER ? GROWTH_UNEXPLAINED : GROWTH_DRIVER;
    return site_counts_in(site, account_main_level(ledger->accounts[site->account]))
               ? GROWTH_IN_USE
               : GROWTH_FRAMEWORK_CACHE;
}

static uint32_t open_series(struct series_set *set, struct addr_map *indexes, uint64_t key,
                            struct series fresh)
{
    uint32_t *index = must(addr_map_put(indexes, key >> 1)); /* plus one */
    if (!*index || !set->all.items) {
        *ARRAY_PUSH(&set->all) = fresh;
        *index = set->all.count;
    }
    struct series *series = &set->all.items[*index - 1];
    series->allocs += fresh.site->tally.allocs;
    if (fresh.site->live.bytes > series->site->live.bytes)
        series->site = fresh.site;
    return *index - 1;
}

/* Returns each site's series. Scopes don't tell series apart, since each step may have its own. */
static uint32_t *open_all(struct series_set *set)
{
    const struct ledger *ledger = set->trace->ledger;
    uint32_t *series_of = must_calloc(ledger->site_count, sizeof *series_of);
    struct addr_map indexes = ADDR_MAP_OF(uint32_t);
    FOR_EACH_SITE (site, ledger) {
        if (site->level == LEVEL_HELD && !is_reservation(site->level, site->via))
            continue;
        enum growth_kind kind = kind_of(ledger, site);
        uint64_t key = hash_word(HASH_SEED, site->account * GROWTH_KINDS + kind);
        uint32_t total =
            open_series(set, &indexes, key, (struct series){site, kind, .is_total = true});
        key = hash_word(hash_word(key, stack_origin(&set->trace->catalog, site->stack)),
                        site->level << 16 | site->owner << 8 | site->via);
        series_of[site - ledger->sites] = open_series(
            set, &indexes, key,
            (struct series){site, kind, .total = total, .range.of_lows = !set->trace->gap_count});
    }
    addr_map_clear(&indexes);
    return series_of;
}

static uint64_t top_height(const struct series *series, enum view view)
{
    const struct staircase *stairs = &series->views[view];
    return stairs->gains.count
               ? view_height(stairs->gains.items[stairs->gains.count - 1].total, view)
               : 0;
}

/* The series came down to `low` between its last allocation and its last change. */
static void update_floor(struct series *series, enum view view, struct amount low)
{
    struct staircase *stairs = &series->views[view];
    if (top_height(series, view) == view_height(low, view))
        return;
    double since = series->last_tick;
    stairs->deepest_fall = max_u64(stairs->deepest_fall,
                                   minus_or_zero(top_height(series, view), view_height(low, view)));
    while (top_height(series, view) > view_height(low, view)) {
        since = stairs->gains.items[--stairs->gains.count].tick;
        stairs->longest_stay = fmax(stairs->longest_stay, series->changed_tick + 1 - since);
    }
    if (view_height(low, view) > top_height(series, view))
        staircase_add(stairs, (struct gain){since, low});
}

static void update_ceiling(struct series *series, struct amount high, double tick)
{
    if (series->kind == GROWTH_IN_USE && high.bytes > top_height(series, VIEW_CEILING))
        staircase_add(&series->views[VIEW_CEILING], (struct gain){tick, high});
}

/* A summary seldom catches a temporary, but has each site's largest block. The ceiling is taken to
 * grow in proportion to that. */
static void follow_largest(struct series *series, const struct record *record, double tick)
{
    if (record->bytes <= series->largest_bytes)
        return;
    if (record->kind == RECORD_LARGEST) {
        const struct staircase *ceiling = &series->views[VIEW_CEILING];
        bool is_in_ceiling =
            !series->largest_bytes ||
            (ceiling->gains.count && ceiling->gains.items[ceiling->gains.count - 1].tick >= tick);
        if (series->blocks_at_ceiling <= 0)
            series->blocks_at_ceiling =
                fmax(1, (double)top_height(series, VIEW_CEILING) /
                            (double)(is_in_ceiling ? record->bytes : series->largest_bytes));
        double bytes = fmin(series->blocks_at_ceiling * (double)record->bytes, 0x1p62);
        update_ceiling(series,
                       (struct amount){(uint64_t)bytes, (uint64_t)ceil(series->blocks_at_ceiling)},
                       tick);
    }
    if (series->kind == GROWTH_IN_USE && series->allocs >= MIN_ALLOCS)
        staircase_add(&series->views[VIEW_LARGEST], (struct gain){tick, {record->bytes, 1}});
    series->largest_bytes = record->bytes;
}

/* The stack allocates again, so its frees since the last time were not part of a shutdown, and now
 * count. */
static void commit_frees(struct series *series, const struct run_clock *clock)
{
    struct gain oldest = {.tick = INFINITY};
    double youngest = 0;
    uint64_t bytes = 0, count = series->freed.count;
    FOR_EACH (block, &series->freed) {
        oldest = block->tick < oldest.tick ? *block : oldest;
        youngest = block->tick > youngest ? block->tick : youngest;
        bytes += block->total.bytes;
        series->total_stay += series->changed_tick - block->tick;
    }
    series->freed.count = 0;
    series->stays += count;
    series->committed_tick = series->changed_tick;
    double *longest = &series->views[VIEW_SURVIVORS].longest_stay;
    *longest = fmax(*longest, series->changed_tick - oldest.tick + 1);
    if (count < MIN_BURST_BLOCKS || 2 * count < series->kept.count ||
        series->changed_tick > series->freeing_tick ||
        youngest - oldest.tick < clock->steps->mean_ticks)
        return;
    struct instant from = clock_at(clock, oldest.tick), to = clock_at(clock, youngest);
    struct sawtooth *saw = &series->sawtooth;
    if (to.steps - from.steps >= MIN_BURST_STEPS)
        *saw = (struct sawtooth){saw->bursts + 1, max_u64(saw->most_bytes, bytes),
                                 saw->bytes + (double)(bytes - oldest.total.bytes),
                                 saw->steps + to.steps - from.steps, saw->ns + to.t_ns - from.t_ns};
}

/* `more` wraps around to subtract. */
static void apply(struct series *series, const struct record *record, struct amount more,
                  const struct run_clock *clock)
{
    struct amount was = series->live;
    struct amount is = series->live =
        (struct amount){was.bytes + more.bytes, was.count + more.count};
    double tick = clock->now.tick;
    bool runs = record->kind != RECORD_FREE && is.bytes >= was.bytes;
    bool mid_summary = record->kind == RECORD_SET && series->changed_tick == tick &&
                       series->kind != GROWTH_DRIVER_POOLS; /* whose changes take no tick */
    bool just_changed = series->changed_tick + 1 + clock->now.unseen >= tick;
    if (series->kind == GROWTH_IN_USE && !series->is_total)
        teeth_follow(&series->teeth, was.bytes, is.bytes, top_height(series, VIEW_CEILING),
                     clock->now.unseen > 0 && (!just_changed || is.bytes < was.bytes));
    /* A block that is freed and at once allocated larger never went away. A summary may fall
     * between the two. */
    bool regrowing =
        was.count + 1 == series->kept.count && series->changed_tick > series->kept_tick &&
        (just_changed || (record->kind == RECORD_SET && series->kind != GROWTH_IN_USE));
    bool allocates = runs && !(regrowing && is.bytes == was.bytes);
    if (regrowing && is.count == series->kept.count && is.bytes > series->kept.bytes)
        was = series->kept;
    for (enum view view = series->is_total ? VIEW_BYTE_FLOOR : VIEW_COUNT_FLOOR;
         view < VIEW_CEILING; view++) {
        if (allocates && !mid_summary)
            update_floor(series, view, was);
        if (allocates || view_height(is, view) >= top_height(series, view))
            series->last_high[view] = is;
    }
    if (allocates) {
        if (series->freed.count)
            commit_frees(series, clock);
        series->first_tick = series->first_tick > 0 ? series->first_tick : tick;
        if (series->kind == GROWTH_IN_USE && !series->is_total && series->allocs >= MIN_ALLOCS)
            range_follow(&series->range, series->kept, was, is, tick);
        series->kept = is;
        series->kept_tick = tick;
        update_ceiling(series, is, tick);
    } else if (record->kind == RECORD_FREE && !series->is_total) {
        double stay = tick - (double)record->tick + 1;
        if (stay < 1.5 * series->views[VIEW_SURVIVORS].longest_stay)
            series->last_stay = fmax(series->last_stay, stay);
        series->freeing_tick = series->freed.count ? series->freeing_tick : tick;
        *ARRAY_PUSH(&series->freed) = (struct gain){(double)record->tick, {record->bytes, 1}};
    }
    series->last_tick = runs ? tick : series->last_tick;
    series->changed_tick = tick;
}

static int oldest_first(const void *left, const void *right)
{
    return LARGER_FIRST(((const struct gain *)right)->tick, ((const struct gain *)left)->tick);
}

/* Of the survivors, oldest first, those that have outlasted all that were freed are the stack's
 * growth, and the rest may be a queue's or a cache's. The oldest may be a warm-up. */
static double mean_lasting_bytes(const struct series *series)
{
    const struct gain *blocks = series->freed.items;
    double proved_tick = series->last_tick - series_longest_stay(series);
    size_t count = PARTITION_POINT(i, series->freed.count, blocks[i].tick <= proved_tick);
    count = count >= MIN_BURST_BLOCKS ? count : series->freed.count;
    size_t from = count / 4, to = count - from;
    double bytes = 0;
    for (size_t i = from; i < to; i++)
        bytes += (double)blocks[i].total.bytes;
    return count ? bytes / (double)(to - from) : 0;
}

/* Frees after a stack's last allocation may be a shutdown, so they don't count, but for those that
 * came about when they were due. */
static void finish(struct series *series, struct series_set *set)
{
    for (enum view view = VIEW_COUNT_FLOOR; view < VIEW_CEILING; view++)
        if (view_height(series->last_high[view], view) > top_height(series, view))
            update_floor(series, view, series->last_high[view]);
    double *longest = &series->views[VIEW_SURVIVORS].longest_stay;
    *longest = fmax(*longest, series->last_stay);
    series->mean_stay = series->stays ? series->total_stay / (double)series->stays : 0;
    ARRAY_SORT(&series->freed, oldest_first);
    series->lasting_bytes = mean_lasting_bytes(series);
    struct amount total = {0};
    FOR_EACH (block, &series->freed) {
        total = (struct amount){total.bytes + block->total.bytes, total.count + 1};
        staircase_add(&series->views[VIEW_SURVIVORS], (struct gain){block->tick, total});
    }
    free(series->freed.items);

    uint64_t before = 0;
    FOR_EACH (gain, &series->views[VIEW_BYTE_FLOOR].gains) {
        if (series_is_sparse(series))
            *ARRAY_PUSH(&set->all.items[series->total].freed) =
                (struct gain){gain->tick, {gain->total.bytes - before, 1}};
        before = gain->total.bytes;
    }
}

static void list_activities(struct series_set *set)
{
    FOR_EACH (series, &set->all) {
        uint64_t frees = minus_or_zero(series->allocs, series->kept.count);
        bool is_in_use = !series->is_total && series->kind == GROWTH_IN_USE;
        if (frees)
            *ARRAY_PUSH(&set->activities) = (struct activity){series->first_tick, series->last_tick,
                                                              frees, is_in_use ? frees : 0};
    }
    activities_merge(&set->activities);
}

struct series_set series_gather(const struct trace *trace, struct history *history)
{
    struct series_set set = {trace, .clock.steps = history_steps(history)};
    uint32_t *series_of = open_all(&set);
    struct amount *site_live = must_calloc(trace->ledger->site_count, sizeof *site_live);
    uint64_t tensor_bytes = 0;
    history_rewind(history);
    for (const struct record *record; (record = history_next(history));) {
        clock_advance(&set.clock, record);
        if (record->kind == RECORD_STEP || record->kind == RECORD_SUMMARY)
            continue;
        struct series *series = &set.all.items[series_of[record->site]];
        if (record->kind == RECORD_PEAK) {
            update_ceiling(&set.all.items[series->total], (struct amount){.bytes = record->bytes},
                           set.clock.now.tick);
            continue;
        }
        if (record->kind == RECORD_ALLOC || record->kind == RECORD_LARGEST)
            follow_largest(series, record, set.clock.now.tick);
        if (record->kind == RECORD_LARGEST)
            continue;
        if (record->kind == RECORD_SURVIVOR) {
            if (series->oldest_tick <= 0 || (double)record->tick < series->oldest_tick)
                series->oldest_tick = (double)record->tick;
            *ARRAY_PUSH(&series->freed) = (struct gain){(double)record->tick, {record->bytes, 1}};
            continue;
        }
        struct amount more = record_apply(record, &site_live[record->site]);
        if (record->kind == RECORD_SET && (int64_t)more.bytes > 0 &&
            set.clock.now.tick > set.clock.now.unseen + 1)
            set.longest_rising_gap = fmax(set.longest_rising_gap, set.clock.now.unseen);
        apply(series, record, more, &set.clock);
        apply(&set.all.items[series->total], record, more, &set.clock);
        if (record->kind == RECORD_ALLOC && series->kind == GROWTH_IN_USE)
            backdrop_follow(&series->backdrop, series->allocs,
                            set.all.items[series->total].live.bytes);
        bool is_carved = series->site->level == LEVEL_TENSOR ||
                         (series->kind == GROWTH_IN_USE && series->site->via == VIA_POOL);
        tensor_bytes += is_carved ? more.bytes : 0;
        if ((double)tensor_bytes > set.clock.now.tensor_high_bytes)
            set.clock.now.tensor_high_bytes = (double)tensor_bytes;
    }
    for (size_t i = set.all.count; i--;)
        finish(&set.all.items[i], &set);
    list_activities(&set);
    free(site_live);
    free(series_of);
    return set;
}

void series_clear(struct series_set *set)
{
    FOR_EACH (series, &set->all) {
        for (enum view view = 0; view < VIEWS; view++)
            free(series->views[view].gains.items);
        free(series->range.highs.gains.items);
    }
    free(set->all.items);
    free(set->activities.items);
    free(set->clock.samples.items);
}
