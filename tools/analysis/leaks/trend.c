#include "tools/analysis/leaks/trend.h"

#include <math.h>

#include "base/macros.h"
#include "tools/analysis/leaks/in_summaries.h"

enum {
    /* The gains that show a rate. Fewer do where a stack frees nearly all its blocks, since each
     * that stays is then unusual. More are needed where gains happen by chance, as when random
     * sizes set new maxima. */
    GAINS_AMONG_FREES = 3,
    GAINS = 4,
    GAINS_AMONG_NOISE = 10,
};

/* The one-sided normal quantiles of 0.2% and 7%. */
#define Z_LENIENT 2.88
#define Z_STRICT 1.48

/* Whether the loop that ran during the window stopped by `tick`: the stacks that freed most of the
 * blocks then did. */
static bool loop_ends_by(const struct window *window, double tick)
{
    if (series_frees_nearly_all(window->series) && window->view != VIEW_BYTE_FLOOR)
        return window->series->last_tick <= tick;
    double frees[2] = {0}; /* of the stacks that go on, and that stop */
    FOR_EACH (other, &window->set->all) {
        double overlap =
            fmin(other->last_tick, window->to.tick) - fmax(other->first_tick, window->from.tick);
        if (!other->is_total && other->kind == GROWTH_IN_USE && overlap > 0)
            frees[other->last_tick <= tick] +=
                (double)minus_or_zero(other->allocs, other->kept.count) * overlap /
                (other->last_tick - other->first_tick);
    }
    return frees[true] > 0 &&
           frees[true] >= fmin(frees[false], (window->to.frees - window->from.frees) / 2);
}

/* Whether the window's gains are two thirds of the peak, which a copy of a model is not. */
static bool makes_the_peak(const struct window *window)
{
    const struct account *account =
        window->set->trace->ledger->accounts[window->series->site->account];
    return 3 * (window->points[window->count - 1].bytes - window->points->bytes) >
           2 * (double)account_main_peak(account);
}

/* Steady growth that runs over no certain steps may be set-up, such as loading a model layer by
 * layer. Set-up frees little, and other work goes on after `due_tick`, when its next gain was due.
 * A busy loop that is much of the run, or a long last phase that makes the peak, isn't taken for
 * it. */
static enum verdict unless_set_up(const struct window *window, double due_tick, bool loop_ends)
{
    const struct run_clock *clock = &window->set->clock;
    struct instant from = window->from, to = window->to, due = clock_at(clock, due_tick);
    double freed_share = (to.frees - from.frees) / window->span,
           run_share = window->span / clock->now.tick;
    bool work_before = clock_at(clock, window->series->first_tick).frees >= MIN_WORK;
    bool work_after =
        clock->now.frees - due.frees >= MIN_WORK || clock->now.steps - due.steps > MIN_STEPS;
    bool released = 2 * window->series->live.bytes < window->series->kept.bytes;
    if (clock->steps->certain && to.tick <= clock->first_step_tick)
        return freed_share >= 0.6 && run_share >= 1.0 / 3 ? VERDICT_UNKNOWN : VERDICT_NONE;
    if (freed_share < 0.25) {
        double idle_ns = (double)window->set->trace->ledger->t_ns - to.t_ns;
        bool rests = idle_ns > to.t_ns - from.t_ns;
        bool waits = rests && idle_ns > NS_PER_S;
        bool may_leak =
            makes_the_peak(window) &&
            ((work_before && window->count > RESOLUTION / 2) || (run_share >= 0.5 && !waits));
        if (work_after || released || waits)
            return may_leak && !work_after ? VERDICT_UNKNOWN : VERDICT_NONE;
        return rests && !work_before ? VERDICT_UNKNOWN : VERDICT_GROWS;
    }
    if (!work_after || !loop_ends)
        return VERDICT_GROWS;
    if ((released || !work_before) && run_share < 1.0 / 3)
        return VERDICT_NONE;
    return freed_share < 0.6 ? VERDICT_UNKNOWN : VERDICT_GROWS; /* one staging buffer a layer? */
}

static size_t gains_needed(const struct window *window)
{
    const struct series *series = window->series;
    if (series->is_total)
        return MANY_GAINS;
    if (window->span < 1.5 * window->stay)
        return GAINS_AMONG_NOISE;
    if (window->view == VIEW_BYTE_FLOOR)
        return window_is_even(window) ? GAINS + 2 : GAINS_AMONG_NOISE;
    if (series->site->level == LEVEL_LIVE && series->site->flags & FLAG_FRAMEWORK)
        return GAINS_AMONG_NOISE; /* a cache, which takes a block for each new size */
    uint64_t fall = series->views[window->view].deepest_fall;
    return min_u64((series_frees_nearly_all(series) ? GAINS_AMONG_FREES : GAINS) + 2 * fall,
                   window->rise >= 6 * (double)fall ? GAINS + 2 : GAINS_AMONG_NOISE);
}

/* Whether the window is more than one step's layers, or the longest tooth of a sawtooth. A survivor
 * is no part of a tooth if its stack has since freed younger blocks. */
static bool is_long_enough(const struct window *window)
{
    const struct run_clock *clock = &window->set->clock;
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

/* `skipped` gains came before the window. The more there were, the likelier that the window is only
 * the tail of a cache that fills, so the more it must show. */
static enum verdict judge_window(const struct window *window, size_t skipped)
{
    if (!is_long_enough(window))
        return VERDICT_NONE;
    const struct point *last = &window->points[window->count - 1];
    size_t least = gains_needed(window),
           needed = max_u64(least, min_u64(GAINS + skipped / 2, MANY_GAINS) * !!skipped);
    bool regular = !window->series->is_total &&
                   window_regular_gains(window) >= GAINS + min_u64(skipped / 4, GAINS);
    bool warms_up = !skipped && window->count < MANY_GAINS &&
                    !series_frees_nearly_all(window->series) && window_opens_loop(window);
    needed += warms_up ? 3 : 0;
    bool enough = regular || window->count >= needed;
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
        runs_on && 2 * window->series->views[VIEW_SURVIVORS].longest_stay > window->span;
    double patience = fmax(by_chance, recycles || window->series->is_total ? 0 : window->span / 2);
    double doubt = recycles || !enough
                       ? 0
                       : fmax(0.9 * window->span,
                              regular ? 0 : window_quiet_by_chance(window, ODDS_RULED_OUT));
    bool loop_ends = !recycles && loop_ends_by(window, last->at.tick + patience);
    enum verdict verdict =
        window->has_steps
            ? VERDICT_GROWS
            : unless_set_up(window, last->at.tick + window->stay + by_chance, loop_ends);
    if (verdict == VERDICT_NONE)
        return verdict;
    if (quiet > patience && !(loop_ends && enough))
        return quiet <= doubt ? VERDICT_UNKNOWN : enough ? VERDICT_LEVELS_OFF : VERDICT_NONE;
    /* Summaries don't show whether a stack that runs on without gaining frees its old blocks. */
    bool may_recycle = runs_on && window->set->trace->gap_count &&
                       !series_frees_nearly_all(window->series) && 4 * quiet > window->span;
    /* A few blocks, with neither steps nor other work between them, may be one pass's layers. */
    bool in_a_loop = window->has_steps || window->count >= GAINS_AMONG_NOISE ||
                     window->to.frees - window->from.frees >= MIN_WORK;
    return enough && in_a_loop && stands_out(window) && !may_recycle ? verdict : VERDICT_UNKNOWN;
}

/* A buffer that is regrown by a factor gains ever more seldom, and summaries blur its schedule. It
 * hasn't levelled off until its loop has gone on well past the time for its next gain. */
static bool may_multiply_again(const struct window *window)
{
    if (window->view != VIEW_BYTE_FLOOR || !window->set->trace->gap_count ||
        window->count < GAINS + 2)
        return false;
    const struct point *last = &window->points[window->count - 1];
    for (const struct point *point = last - GAINS; point < last; point++)
        if (point[1].bytes < 1.25 * point->bytes)
            return false;
    double wait = 2.5 * (last->at.tick - last[-1].at.tick);
    return 8 * wait > window->span &&
           (window_quiet(window) <= wait || loop_ends_by(window, last->at.tick + wait));
}

/* For gains that fit no steady rate: have they died away? */
static enum verdict judge_remains(const struct window *window)
{
    if (may_multiply_again(window))
        return VERDICT_UNKNOWN;
    if (window->count < GAINS || !is_long_enough(window) ||
        (!window->has_steps && unless_set_up(window, window->to.tick, true) == VERDICT_NONE))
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

/* A block or two show no rate. But one that a stack fails to free in mid-run, when it frees all the
 * others far sooner, may be the first of a rare leak. Not on the host, where an interpreter's own
 * tables look the same. */
static bool is_lost_block(const struct window *window)
{
    const struct series *series = window->series;
    bool on_host =
        window->set->trace->ledger->accounts[series->site->account]->memory == MEMORY_HOST;
    return !on_host && window->view == VIEW_SURVIVORS && window->count < GAINS_AMONG_FREES &&
           series_frees_nearly_all(series) &&
           series->last_tick - window->to.tick > 4 * window->stay &&
           10 * (window->to.tick - series->first_tick) > series->last_tick - series->first_tick;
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
    while (last > first && last->tick > window->series->last_tick - window->stay &&
           (!stairs->deepest_fall ||
            top - view_height(last->total, window->view) < 2 * stairs->deepest_fall))
        last--;
    window_fill(window, first, last);
    if (is_lost_block(window))
        *trend = (struct trend){VERDICT_UNKNOWN,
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
    for (enum view view = has_blocks ? 0 : VIEW_BYTE_FLOOR; view < VIEW_CEILING; view++)
        if (series->views[view].gains.count && trend.verdict != VERDICT_GROWS)
            judge_view(&trend, &(struct window){set, series, view,
                                                .stay = series->views[view].longest_stay});
    if (trend.verdict >= VERDICT_UNKNOWN || !set->trace->gap_count || series->kind != GROWTH_IN_USE)
        return trend;
    struct trend rise = rise_in_summaries(set, series);
    return rise.verdict == VERDICT_UNKNOWN ? rise : trend;
}
