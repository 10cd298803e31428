#include "tools/analysis/leaks/trend.h"

#include <math.h>

#include "base/macros.h"
#include "tools/analysis/leaks/set_up.h"
#include "tools/analysis/leaks/verdict.h"

enum { RECORD_TEETH = 6 }; /* each above all before it: by chance once in 720 at most */

#define RANGE_DEVIATIONS 3.0 /* by which a high seldom passes an earlier one by chance */

static void keep_worse(struct trend *trend, const struct window *window, enum verdict verdict)
{
    if (verdict <= trend->verdict)
        return;
    const struct point *last = &window->points[window->count - 1];
    double gained = last->bytes - window->points->bytes;
    /* Where only the number of blocks grew, the other views are more exact. */
    const struct point *first = window->points;
    bool beyond_noise = 4 * (last->count - first->count) < (double)window->count &&
                        gained > 16 * (double)window->series->views[window->view].deepest_fall;
    bool regrown =
        beyond_noise || (!window->series->is_total &&
                         pow(last->count / first->count, 2) < last->bytes / first->bytes &&
                         last->bytes > 1.5 * first->bytes);
    if (window->view != VIEW_BYTE_FLOOR || regrown || window->series->kind != GROWTH_IN_USE)
        *trend = (struct trend){verdict,
                                window->view,
                                window->from,
                                window->to,
                                gained,
                                {(uint64_t)last->bytes, (uint64_t)last->count},
                                window_growth(window)};
}

/* A block that was born later only took another's place, as in a list of the best so far. */
static double last_rise_in_count(const struct series *series)
{
    const struct staircase *floor = &series->views[VIEW_COUNT_FLOOR];
    size_t proved =
        gains_by(floor, series->last_tick - floor->longest_stay - (series->mean_stay > 0));
    return proved ? floor->gains.items[proved - 1].tick + floor->longest_stay : INFINITY;
}

/* Tries all the gains, then only later ones: a leak may follow a warm-up on the same stack. */
static void judge_view(struct trend *trend, struct window *window)
{
    const struct staircase *stairs = &window->series->views[window->view];
    const struct gain *first = stairs->gains.items, *last = first + stairs->gains.count - 1;
    /* A queue or a pool of sessions fills for some three times its blocks' mean stay. */
    double warm_tick =
        window->series->first_tick - 1 +
        fmin(3 * window->series->mean_stay, window->series->views[VIEW_SURVIVORS].longest_stay) *
            (window->view == VIEW_COUNT_FLOOR);
    while (first < last &&
           first->tick <= fmax(warm_tick, (double)window->set->clock.steps->building_tick))
        first++;
    uint64_t top = view_height(last->total, window->view);
    double proved_tick = window->series->last_tick - window->stay;
    if (window->view == VIEW_SURVIVORS && !window->series->is_total)
        proved_tick = fmin(proved_tick, last_rise_in_count(window->series));
    while (last > first && last->tick > proved_tick &&
           (!stairs->deepest_fall ||
            top - view_height(last->total, window->view) < 2 * stairs->deepest_fall))
        last--;
    window_fill(window, first, last);
    if (may_start_a_leak(window))
        *trend = (struct trend){VERDICT_UNKNOWN,
                                window->view,
                                .to = window->to,
                                .gained_bytes = (double)last->total.bytes,
                                last->total,
                                {.per_second = (double)last->total.bytes /
                                               fmax(1, window->set->clock.now.t_ns) * NS_PER_S}};
    if (window->count < 2)
        return;
    struct window whole = *window;
    double length = whole.horizon - first->tick;
    double cuts[] = {
        0,          length / 16,    length / 4,
        length / 2, length * 2 / 3, whole.points[whole.widest - 1].at.tick + 1 - first->tick};
    for (size_t i = 0; i < COUNT_OF(cuts) && trend->verdict != VERDICT_GROWS; i++) {
        const struct gain *start = first;
        while (start < last && start->tick < first->tick + cuts[i])
            start++;
        size_t skipped = i > 0;
        while (skipped < whole.count && whole.points[skipped].at.tick < start->tick)
            skipped++;
        window_fill(window, start, last);
        keep_worse(trend, window, judge_window(window, skipped));
    }
    keep_worse(trend, &whole, judge_remains(&whole));
}

/* A repeat whose turns are few or unlike may be chance, and then a single "step" can swallow most
 * of a leak's gains. */
static bool steps_may_be_chance(const struct series_set *set)
{
    const struct steps *steps = set->clock.steps;
    return steps->source == STEPS_REPEAT && !steps->certain && !steps->regular;
}

/* An all-clear must hold without such steps too. */
static void judge_view_warily(struct trend *trend, struct window *window)
{
    judge_view(trend, window);
    if (trend->verdict >= VERDICT_UNKNOWN || !steps_may_be_chance(window->set))
        return;
    struct trend unmerged = {0};
    window->ignores_steps = true;
    judge_view(&unmerged, window);
    if (unmerged.verdict >= VERDICT_UNKNOWN) {
        *trend = unmerged;
        trend->verdict = VERDICT_UNKNOWN;
    }
}

/* Beside blocks that stay long or come in large teeth, few gains are ever proved. But such blocks
 * keep to a range. So there is doubt if a stack's highs and its lows both left that of its first
 * half, and its highs still rise. */
static void judge_range(struct trend *trend, const struct series_set *set,
                        const struct series *series)
{
    const struct range *range = &series->range;
    const struct staircase *floor = &series->views[VIEW_COUNT_FLOOR];
    double life = series->last_tick - series->first_tick, halfway = series->first_tick + life / 2;
    size_t early_gains = gains_by(floor, halfway);
    if (early_gains + 2 > floor->gains.count || series->allocs < series->kept.count + MANY_GAINS)
        return;
    uint64_t high = total_by(&range->highs, INFINITY).count;
    /* Summaries show no falls while it rises fast, so what has far outlasted every rise is a low
     * too.
     */
    uint64_t low = max_u64(range->last_low,
                           total_by(floor, series->last_tick - 1.5 * range->longest_rise).count);
    uint64_t early_high = total_by(&range->highs, halfway).count;
    uint64_t shift = min_u64(high - early_high, minus_or_zero(low, total_by(floor, halfway).count));
    /* The number of blocks that come and go independently has its square root as its deviation. */
    if (shift < GAINS || 2 * shift < range->width ||
        (double)shift < RANGE_DEVIATIONS * sqrt((double)early_high))
        return;
    struct window window = {set, series, .view = VIEW_COUNT_FLOOR};
    window_fill(&window, floor->gains.items + early_gains,
                floor->gains.items + floor->gains.count - 1);
    if (window.count < 2 || may_be_set_up(&window))
        return;
    uint64_t late_rise = high - total_by(&range->highs, window_loop_end(&window) - life / 4).count;
    if (4 * late_rise >= shift)
        keep_worse(trend, &window, VERDICT_UNKNOWN);
}

struct trend trend_of(const struct series_set *set, const struct series *series)
{
    struct trend trend = {0};
    bool has_blocks = series->kind == GROWTH_IN_USE || series->is_total;
    for (enum view view = has_blocks ? 0 : VIEW_BYTE_FLOOR; view < VIEW_CEILING; view++) {
        /* Where blocks stay for most of the run before they go, the survivors are only a part of
         * the growth. */
        bool is_partial =
            view == VIEW_COUNT_FLOOR &&
            trend.to.tick - trend.from.tick < series->views[VIEW_SURVIVORS].longest_stay;
        if (!series->views[view].gains.count || (trend.verdict == VERDICT_GROWS && !is_partial))
            continue;
        /* Blocks that summaries didn't show may have stayed as long as the survivors. So these
         * raise a doubt at most, and only if they would otherwise prove a leak. */
        bool is_rough = view == VIEW_SURVIVORS && set->trace->gap_count && !series->is_total;
        double stay = is_rough ? series_longest_stay(series) : series->views[view].longest_stay;
        struct trend seen = {0};
        judge_view_warily(&seen, &(struct window){set, series, view, .stay = stay});
        if (is_rough)
            seen.verdict = seen.verdict == VERDICT_GROWS ? VERDICT_UNKNOWN : VERDICT_NONE;
        if (seen.verdict > trend.verdict || seen.verdict == VERDICT_GROWS)
            trend = seen;
    }
    judge_range(&trend, set, series);
    return trend;
}

struct trend trend_of_highs(const struct series_set *set, const struct series *series)
{
    struct trend trend = {0};
    const struct staircase *ceiling = &series->views[VIEW_CEILING];
    bool ignores_steps = steps_may_be_chance(set);
    struct window window = {set, series, VIEW_CEILING, .ignores_steps = ignores_steps};
    if (ceiling->gains.count >= GAINS_AMONG_NOISE &&
        (series->is_total || series_frees_nearly_all(series)))
        judge_view(&trend, &window);
    if (trend.verdict != VERDICT_GROWS && series->teeth.records >= RECORD_TEETH &&
        series->allocs > 2 * series->kept.count) {
        const struct gain *last = ceiling->gains.items + ceiling->gains.count - 1;
        window_fill(&window, ceiling->gains.items, last);
        /* A block or two that set a few records may be a workspace, or a generation's tokens. */
        if (window.count > 1 && last->total.count >= GAINS &&
            2 * (series->last_tick - window.to.tick) < window.span)
            keep_worse(&trend, &window, VERDICT_GROWS);
    }
    if (trend.verdict != VERDICT_GROWS && series->views[VIEW_LARGEST].gains.count >= GAINS + 2 &&
        series->allocs >= series->kept.count + GAINS_AMONG_NOISE)
        judge_view(&trend,
                   &(struct window){set, series, VIEW_LARGEST, .ignores_steps = ignores_steps});
    const struct staircase *floor = &series->views[VIEW_BYTE_FLOOR];
    double stayed = (double)total_by(floor, trend.to.tick).bytes -
                    (double)total_by(floor, trend.from.tick).bytes;
    bool is_freed = !series->is_total || 2 * stayed < trend.gained_bytes;
    trend.verdict = trend.verdict == VERDICT_GROWS && is_freed ? VERDICT_UNKNOWN : VERDICT_NONE;
    return trend;
}
