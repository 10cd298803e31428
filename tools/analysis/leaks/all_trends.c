#include "tools/analysis/leaks/all_trends.h"

/* A cache that only follows what is carved from it is no finding of its own. Nor is the memory of
 * destroyed streams and graphs, which only moved there; it still counts in its total. */
static struct trend own_trend(const struct series_set *set, const struct series *series)
{
    if (series->kind == GROWTH_DRIVER && series->site->via == VIA_POOL && !series->is_total)
        return (struct trend){0};
    struct trend trend = trend_of(set, series);
    bool follows =
        growth_is_cache(series->kind) &&
        2 * (trend.to.tensor_high_bytes - trend.from.tensor_high_bytes) > trend.gained_bytes;
    return follows ? (struct trend){0} : trend;
}

/* Growth may be spread over so many stacks that only their total shows it. Each that gained
 * meanwhile then gets its share. A buffer that is handed from stack to stack stays with the total.
 */
static void judge_total(const struct series_set *set, struct trend *trends, size_t total)
{
    const struct series *all = set->all.items;
    struct trend whole = own_trend(set, &all[total]);
    double bytes = 0, undecided_bytes = 0;
    bool is_explained = false;
    for (int pass = 0; pass < 2 && whole.verdict >= VERDICT_UNKNOWN; pass++) {
        for (size_t i = total + 1; i < set->all.count; i++) {
            if (all[i].is_total || all[i].total != total)
                continue;
            if (pass == 0 && trends[i].verdict == VERDICT_UNKNOWN)
                undecided_bytes += trends[i].gained_bytes;
            is_explained |= trends[i].verdict >= whole.verdict;
            if (whole.verdict != VERDICT_GROWS || whole.view != VIEW_SURVIVORS ||
                !series_is_sparse(&all[i]))
                continue;
            const struct staircase *floor = &all[i].views[VIEW_BYTE_FLOOR];
            struct gain last = floor->gains.items[floor->gains.count - 1];
            double share = last.tick > whole.from.tick ? (double)last.total.bytes : 0;
            if (pass == 0)
                bytes += share;
            else if (share > 0)
                trends[i] = (struct trend){VERDICT_GROWS,
                                           whole.view,
                                           whole.from,
                                           whole.to,
                                           share,
                                           last.total,
                                           {whole.growth.per_step * share / bytes,
                                            whole.growth.per_second * share / bytes}};
        }
    }
    /* A doubt about a few bytes must not hide proved growth of many. */
    if (is_explained || 2 * undecided_bytes > whole.gained_bytes)
        return;
    if (whole.view == VIEW_BYTE_FLOOR
            ? whole.verdict == VERDICT_GROWS
            : whole.verdict == VERDICT_UNKNOWN && whole.live.count > 4 * MANY_GAINS)
        trends[total] = whole;
}

struct trend *all_trends(const struct series_set *set)
{
    struct trend *trends = must_calloc(set->all.count, sizeof *trends);
    for (size_t i = set->all.count; i-- && !set->clock.steps->only_layers;)
        if (set->all.items[i].is_total)
            judge_total(set, trends, i);
        else
            trends[i] = own_trend(set, &set->all.items[i]);
    return trends;
}
