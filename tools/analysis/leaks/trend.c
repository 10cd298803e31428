#include "tools/analysis/leaks/trend.h"

#include <math.h>

#include "base/macros.h"
#include "tools/analysis/leaks/set_up.h"

enum {
    /* The gains that show a rate. Fewer do where a stack frees nearly all its blocks, since each
     * that stays is then unusual. More are needed where gains happen by chance, as when random
     * sizes set new maxima. */
    GAINS_AMONG_FREES = 3,
    GAINS = 4,
    GAINS_AMONG_NOISE = 10,
    RECORD_TEETH = 6,   /* each above all before it, which happens by chance once in 720 at most */
    LATE_SUMMARIES = 3, /* too few to show a rate */
};

/* The one-sided normal quantiles of 0.2% and 7%. */
#define Z_LENIENT 2.88
#define Z_STRICT 1.48

static size_t gains_needed(const struct window *window)
{
    const struct series *series = window->series;
    uint64_t fall = series->views[window->view].deepest_fall;
    if (series->is_total && window->view != VIEW_CEILING)
        return MANY_GAINS;
    if (window->span < 1.5 * window->stay || window->view == VIEW_CEILING)
        return GAINS_AMONG_NOISE;
    if (window->view == VIEW_BYTE_FLOOR)
        return window_is_even(window) && window->rise > (double)fall ? GAINS + 2
                                                                     : GAINS_AMONG_NOISE;
    if (series->site->level == LEVEL_LIVE && series->site->flags & FLAG_FRAMEWORK)
        return GAINS_AMONG_NOISE; /* a cache, which takes a block for each new size */
    return min_u64((series_frees_nearly_all(series) ? GAINS_AMONG_FREES : GAINS) + 2 * fall,
                   window->rise >= 6 * (double)fall ? GAINS + 2 : GAINS_AMONG_NOISE);
}

/* Whether the window is more than one step's layers, or the longest tooth of a sawtooth. A survivor
 * is no part of a tooth if its stack has since freed younger blocks. */
static bool is_long_enough(const struct window *window)
{
    const struct run_clock *clock = &window->set->clock;
    if (window->view == VIEW_CEILING) /* a short rise may be one request, or one tooth */
        return (window->has_steps || 8 * window->span >= clock->now.tick) &&
               window->span > 4 * window->series->views[VIEW_SURVIVORS].longest_stay;
    bool passed_over =
        window->view == VIEW_SURVIVORS && window->from.tick < window->series->committed_tick;
    return window->count > 1 && (passed_over || window->span >= 1.5 * window->stay) &&
           (window->has_steps || !clock->steps->certain ||
            window->span >= fmin(MIN_STEPS * clock->steps->mean_ticks, clock->now.tick / 2));
}

/* A floor that also falls may have risen as a random walk does. Without a drift, that passes four
 * times its deepest fall or its longest excursion about one time in fifty. */
static bool stands_out(const struct window *window)
{
    return window->span >= 4 * window->stay ||
           window->rise >= 4 * (double)window->series->views[window->view].deepest_fall;
}

/* Whether all the blocks of the first fifth of its growth are gone, as a queue's are. */
static bool frees_its_oldest(const struct window *window)
{
    const struct series *series = window->series;
    return series->live.count + 1 >= series->kept.count &&
           5 * (series->oldest_tick - series->first_tick - window->stay) >
               window->to.tick - series->first_tick;
}

/* `skipped` gains came before the window. The more there were, the likelier that the window is only
 * the tail of a cache that fills, so the more it must show. */
static enum verdict judge_window(const struct window *window, size_t skipped)
{
    if (!is_long_enough(window))
        return VERDICT_NONE;
    const struct point *last = &window->points[window->count - 1];
    size_t least = gains_needed(window),
           needed = max_u64(least, min_u64(GAINS + skipped / 2, MANY_GAINS) * !!skipped);
    /* A few blocks, with neither steps nor other work between them, may be one pass's layers. */
    bool in_a_loop = window->has_steps || window->count >= GAINS_AMONG_NOISE ||
                     window->to.frees - window->from.frees >= MIN_WORK;
    size_t on_schedule =
        window->series->is_total || window->view == VIEW_CEILING ? 0 : window_regular_gains(window);
    bool enough = on_schedule >= GAINS + min_u64(skipped / 4, GAINS);
    bool regular = enough || (on_schedule == window->count && on_schedule == GAINS - 1 &&
                              !skipped && in_a_loop && window->view != VIEW_BYTE_FLOOR);
    bool warms_up = !skipped && window->count < MANY_GAINS &&
                    !series_frees_nearly_all(window->series) && window_opens_loop(window);
    needed += warms_up ? 3 : 0;
    enough |= window->count >= needed;
    double quiet = window_quiet(window);
    double by_chance = regular ? 2.5 * (last->at.tick - last[-1].at.tick)
                               : window_quiet_by_chance(window, ODDS_BELIEVED);
    size_t suspect = window->view == VIEW_BYTE_FLOOR ? needed - 2
                     : needed > GAINS                ? (needed + 1) / 2
                                                     : needed - 1;
    if (!regular && (window->count < suspect ||
                     window_thins_out(window, quiet <= by_chance ? window->horizon : last->at.tick,
                                      skipped || warms_up || least >= GAINS_AMONG_NOISE ||
                                              window->view == VIEW_BYTE_FLOOR
                                          ? Z_STRICT
                                          : Z_LENIENT)))
        return VERDICT_NONE;

    /* A stack that frees its old blocks, as a full replay buffer does, is level as soon as it stops
     * gaining. Any other must stay level for a good part of the time that it grew. */
    bool runs_on = window->view != VIEW_SURVIVORS &&
                   window->series->last_tick > last->at.tick + window->stay + by_chance;
    bool recycles =
        runs_on && (frees_its_oldest(window) ||
                    2 * window->series->views[VIEW_SURVIVORS].longest_stay > window->span);
    double patience =
        fmax(by_chance, recycles || window->series->is_total || window->view == VIEW_CEILING
                            ? 0
                            : window->span / 2);
    double doubt = recycles || !enough
                       ? 0
                       : fmax(0.9 * window->span,
                              regular ? 0 : window_quiet_by_chance(window, ODDS_RULED_OUT));
    bool loop_ends = !recycles && loop_ends_by(window, last->at.tick + patience);
    enum verdict verdict =
        window->has_steps
            ? VERDICT_GROWS
            : unless_set_up(window, last->at.tick + window->stay + by_chance, loop_ends);
    if (verdict == VERDICT_NONE || (verdict == VERDICT_UNKNOWN && enough))
        return verdict;
    if (quiet > patience && !(loop_ends && (enough || regular)))
        return quiet <= doubt ? VERDICT_UNKNOWN : enough ? VERDICT_LEVELS_OFF : VERDICT_NONE;
    /* Summaries don't show whether a stack that runs on without gaining frees its old blocks. */
    bool may_recycle = runs_on && window->set->trace->gap_count &&
                       !series_frees_nearly_all(window->series) && 4 * quiet > window->span;
    return enough && in_a_loop && stands_out(window) && !may_recycle ? verdict : VERDICT_UNKNOWN;
}

/* Summaries merge gains and miss some, so their number proves nothing. They show a level only if
 * the height has stopped rising, and never beneath a sawtooth, whose lows they seldom catch. */
static bool rises_in_summaries(const struct window *window)
{
    const struct staircase *stairs = &window->series->views[window->view];
    const struct point *points = window->points, *late = points + window->count - 1;
    if (window->to.unseen <= 0 || window->last - stairs->gains.items < GAINS - 1)
        return false;
    for (double halfway = (window->from.tick + window_loop_end(window)) / 2;
         late->at.tick > halfway;)
        late--;
    if (window->view >= VIEW_BYTE_FLOOR) /* random sizes set a late record too, after a long wait */
        return window->count > GAINS && 5 * (late->bytes - points->bytes) < 4 * window->rise &&
               window->rise > 2 * (double)stairs->deepest_fall &&
               points[window->widest].at.tick - points[window->widest - 1].at.tick <
                   0.6 * window->span;
    bool rose_before = clock_at(&window->set->clock, stairs->gains.items->tick).unseen <= 0;
    return !frees_its_oldest(window) &&
           (stairs->deepest_fall >= MIN_WORK
                ? rose_before
                : window->count > GAINS && 5 * (late->count - points->count) < 4 * window->rise);
}

/* For gains that fit no steady rate: have they died away? */
static enum verdict judge_remains(const struct window *window)
{
    if (!window->has_steps && unless_set_up(window, window->to.tick, true) == VERDICT_NONE)
        return VERDICT_NONE;
    if (rises_in_summaries(window))
        return VERDICT_UNKNOWN;
    if (window->count < GAINS || !is_long_enough(window))
        return VERDICT_NONE;
    size_t late = 0;
    for (size_t i = 0; i < window->count; i++)
        late +=
            4 * (window->horizon - window->points[i].at.tick) < window->horizon - window->from.tick;
    return late >= GAINS_AMONG_FREES && 10 * late > window->count ? VERDICT_UNKNOWN
                                                                  : VERDICT_LEVELS_OFF;
}

static void keep_worse(struct trend *trend, const struct window *window, enum verdict verdict)
{
    if (verdict <= trend->verdict)
        return;
    const struct point *last = &window->points[window->count - 1];
    double gained = last->bytes - window->points->bytes;
    /* Where only the number of blocks grew, the other views are more exact. */
    const struct point *first = window->points;
    bool regrown = window->series->is_total
                       ? 4 * (last->count - first->count) < (double)window->count &&
                             gained > 16 * (double)window->series->views[window->view].deepest_fall
                       : pow(last->count / first->count, 2) < last->bytes / first->bytes &&
                             last->bytes > 1.5 * first->bytes;
    if (window->view != VIEW_BYTE_FLOOR || regrown || window->series->kind != GROWTH_IN_USE)
        *trend = (struct trend){verdict,
                                window->view,
                                window->from,
                                window->to,
                                gained,
                                {(uint64_t)last->bytes, (uint64_t)last->count},
                                window_growth(window)};
}

/* The blocks that are too few, or too recent, to show a rate, but may be the start of a leak. Late
 * in a long run summaries are hours apart, so many may come in the last few. And one is enough if a
 * stack fails to free it in mid-run, when it frees all the others far sooner; but not on the host,
 * where an interpreter's own tables look the same. */
static bool may_start_a_leak(const struct window *window)
{
    const struct series *series = window->series;
    const struct run_clock *clock = &window->set->clock;
    if (window->view == VIEW_COUNT_FLOOR && window->set->trace->gap_count) {
        const struct staircase *floor = &series->views[VIEW_COUNT_FLOOR];
        uint64_t before = 0, recent = 0;
        double end = window_loop_end(window) + window->stay;
        FOR_EACH (gain, &floor->gains) {
            if (end - gain->tick < LATE_SUMMARIES * clock_at(clock, gain->tick).unseen)
                recent += minus_or_zero(min_u64(gain->total.count, series->live.count), before);
            before = gain->total.count;
        }
        return recent >= MIN_WORK + 2 * floor->deepest_fall;
    }
    double warm_up = (series->last_tick - series->first_tick) / 10;
    if (clock->steps->mean_ticks > 0)
        warm_up = fmin(warm_up, fmax(MIN_STEPS * clock->steps->mean_ticks, warm_up / 10));
    return window->set->trace->ledger->accounts[series->site->account]->memory != MEMORY_HOST &&
           window->view == VIEW_SURVIVORS && window->count < GAINS_AMONG_FREES &&
           series_frees_nearly_all(series) &&
           series->last_tick - window->to.tick > 4 * window->stay &&
           window->to.tick - series->first_tick > warm_up;
}

/* A block that was born later only took another's place, as in a list of the best so far. */
static double last_rise_in_count(const struct series *series)
{
    const struct staircase *floor = &series->views[VIEW_COUNT_FLOOR];
    size_t proved =
        PARTITION_POINT(i, floor->gains.count,
                        floor->gains.items[i].tick <=
                            series->last_tick - floor->longest_stay - (series->mean_stay > 0));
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
        struct trend seen = {0};
        judge_view(&seen,
                   &(struct window){set, series, view, .stay = series->views[view].longest_stay});
        if (seen.verdict > trend.verdict || seen.verdict == VERDICT_GROWS)
            trend = seen;
    }
    return trend;
}

static double floor_bytes_at(const struct series *series, double tick)
{
    const struct staircase *floor = &series->views[VIEW_BYTE_FLOOR];
    size_t count = PARTITION_POINT(i, floor->gains.count, floor->gains.items[i].tick <= tick);
    return count ? (double)floor->gains.items[count - 1].total.bytes : 0;
}

struct trend trend_of_highs(const struct series_set *set, const struct series *series)
{
    struct trend trend = {0};
    const struct staircase *ceiling = &series->views[VIEW_CEILING];
    struct window window = {set, series, .view = VIEW_CEILING};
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
    double stayed = floor_bytes_at(series, trend.to.tick) - floor_bytes_at(series, trend.from.tick);
    bool is_freed = !series->is_total || 2 * stayed < trend.gained_bytes;
    trend.verdict = trend.verdict == VERDICT_GROWS && is_freed ? VERDICT_UNKNOWN : VERDICT_NONE;
    return trend;
}
