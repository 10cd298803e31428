#include "tools/analysis/leaks/verdict.h"

#include <math.h>

#include "base/macros.h"
#include "tools/analysis/leaks/set_up.h"

enum { LATE_SUMMARIES = 3 }; /* too few to show a rate */

/* The one-sided normal quantiles of 0.2% and 7%. */
#define Z_LENIENT 2.88
#define Z_STRICT 1.48

/* A framework's cache takes a block for each new size, so it gains by chance. */
static bool is_cache(const struct series *series)
{
    return site_is_framework_cache(series->site);
}

static size_t gains_needed(const struct window *window)
{
    const struct series *series = window->series;
    uint64_t fall = series->views[window->view].deepest_fall;
    if (series->is_total && window->view < VIEW_CEILING)
        return MANY_GAINS;
    if (window->span < 1.5 * window->stay || window->view == VIEW_CEILING)
        return GAINS_AMONG_NOISE;
    if (window->view >= VIEW_BYTE_FLOOR)
        return window_is_even(window) && window->rise > (double)fall ? GAINS + 2
                                                                     : GAINS_AMONG_NOISE;
    if (is_cache(series))
        return GAINS_AMONG_NOISE;
    return min_u64((series_frees_nearly_all(series) ? GAINS_AMONG_FREES : GAINS) + 2 * fall,
                   window->rise >= 6 * (double)fall ? GAINS + 2 : GAINS_AMONG_NOISE);
}

/* Whether it is as short as one step's layers. So is a whole evaluation, where steps are long. */
static bool may_be_one_pass(const struct window *window)
{
    const struct run_clock *clock = &window->set->clock;
    return window->view < VIEW_CEILING && !window->has_steps && clock->steps->certain &&
           window->span < fmin(MIN_STEPS * clock->steps->mean_ticks, clock->now.tick / 2);
}

/* Whether the window is more than one step's layers, or the longest tooth of a sawtooth. A survivor
 * is no part of a tooth if its stack has since freed younger blocks. */
static bool is_long_enough(const struct window *window)
{
    const struct run_clock *clock = &window->set->clock;
    if (window->view >= VIEW_CEILING) { /* a short rise may be one request, or one tooth */
        double least = 4 * window->series->views[VIEW_SURVIVORS].longest_stay;
        if (window->view == VIEW_LARGEST) /* the blocks that stay long may be a cache's */
            least = fmin(least, (window->series->last_tick - window->series->first_tick) / 3);
        return (window->has_steps || 8 * window->span >= clock->now.tick) && window->span > least;
    }
    bool passed_over =
        window->view == VIEW_SURVIVORS && window->from.tick < window->series->committed_tick;
    return window->count > 1 && (passed_over || window->span >= 1.5 * window->stay) &&
           (!may_be_one_pass(window) || outweighs_a_pass(window));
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

enum verdict judge_window(const struct window *window, size_t skipped)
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
        window->series->is_total || window->view >= VIEW_CEILING ? 0 : window_regular_gains(window);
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
        fmax(by_chance, recycles || window->series->is_total || window->view >= VIEW_CEILING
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
    bool is_sure = enough && in_a_loop && stands_out(window) && !may_be_one_pass(window);
    return is_sure && !may_recycle ? verdict : VERDICT_UNKNOWN;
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
               window_longest_wait(window) < 0.6 * window->span;
    bool rose_before = clock_at(&window->set->clock, stairs->gains.items->tick).unseen <= 0;
    return !frees_its_oldest(window) &&
           (stairs->deepest_fall >= MIN_WORK
                ? rose_before
                : window->count > GAINS && 5 * (late->count - points->count) < 4 * window->rise);
}

/* Gains that are too few to prove a rate give no all-clear while nothing shows that they stop: they
 * cover most of the run, don't thin out, and the next isn't overdue. But a floor that also falls,
 * or whose blocks mostly replace others, rises a few times by chance. */
static bool shows_no_end(const struct window *window)
{
    const struct staircase *stairs = &window->series->views[window->view];
    if (window->rise <= 2 * (double)stairs->deepest_fall ||
        (window->series->kind == GROWTH_IN_USE && window->series->allocs > 2 * stairs->gains.count))
        return false;
    return window->count >= (is_cache(window->series) ? GAINS : GAINS - 1) &&
           is_long_enough(window) && 2 * window->span >= window->set->clock.now.tick &&
           window_quiet(window) <= window_longest_wait(window) &&
           !window_thins_out(window, window->horizon, -INFINITY);
}

enum verdict judge_remains(const struct window *window)
{
    if (may_be_set_up(window))
        return VERDICT_NONE;
    if (rises_in_summaries(window) || shows_no_end(window))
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

/* Late in a long run summaries are hours apart, so many may come in the last few. And one is enough
 * if a stack fails to free it in mid-run, when it frees all the others far sooner; but not on the
 * host, where an interpreter's own tables look the same. */
bool may_start_a_leak(const struct window *window)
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
