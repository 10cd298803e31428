#include "tools/analysis/leaks/in_summaries.h"

#include <math.h>

enum { FEWEST_BLOCKS = 4 }; /* that a floor rises by */

static struct amount count_floor_at(const struct series *series, double tick)
{
    struct amount floor = {0};
    FOR_EACH (gain, &series->views[VIEW_COUNT_FLOOR].gains)
        floor = gain->tick <= tick ? gain->total : floor;
    return floor;
}

static struct trend unexplained_rise(const struct series_set *set, const struct series *series,
                                     double from_tick)
{
    struct instant from = clock_at(&set->clock, from_tick);
    struct amount kept = count_floor_at(series, INFINITY);
    double bytes = (double)minus_or_zero(kept.bytes, count_floor_at(series, from_tick).bytes);
    return (struct trend){
        VERDICT_UNKNOWN,
        VIEW_COUNT_FLOOR,
        from,
        set->clock.now,
        bytes,
        kept,
        {.per_second = bytes / fmax(1, set->clock.now.t_ns - from.t_ns) * NS_PER_S}};
}

/* Late in a long run, summaries are hours apart, so a leak that begins then shows in too few for a
 * rate. It shows as a stack that ends with many more blocks than it kept before them. */
static bool rose_in_last_summaries(const struct series_set *set, const struct series *series)
{
    uint64_t noise = MIN_WORK + 2 * series->views[VIEW_COUNT_FLOOR].deepest_fall;
    return min_u64(count_floor_at(series, INFINITY).count, series->live.count) >=
           count_floor_at(series, set->late_ticks[LATE_SUMMARIES]).count + noise;
}

/* Summaries seldom catch a sawtooth at its lowest, so a floor that rises beneath one may seem to
 * have stopped. Then it rose during them, and rose again in the events that follow, by a block that
 * has outlived all that the stack freed. */
static bool rose_beneath_a_sawtooth(const struct series_set *set, const struct series *series)
{
    uint64_t resumed = count_floor_at(series, set->resumed_tick).count;
    double proved_tick = series->last_tick - series->views[VIEW_SURVIVORS].longest_stay;
    return !series->is_total && series->views[VIEW_COUNT_FLOOR].deepest_fall &&
           resumed >= count_floor_at(series, set->detailed_tick).count + FEWEST_BLOCKS &&
           count_floor_at(series, proved_tick).count > resumed;
}

struct trend rise_in_summaries(const struct series_set *set, const struct series *series)
{
    if (rose_in_last_summaries(set, series))
        return unexplained_rise(set, series, set->late_ticks[LATE_SUMMARIES]);
    if (rose_beneath_a_sawtooth(set, series))
        return unexplained_rise(set, series, set->detailed_tick);
    return (struct trend){0};
}
