#include "tools/analysis/leaks/set_up.h"

#include <math.h>

#include "trace/ledger/phase.h"

#define MUCH_OF_PEAK 0.2
#define MODEL_COPY_OF_PEAK (2.0 / 3) /* at most */

/* About how many blocks a stack freed between two ticks. */
static double frees_between(const struct activity *stack, double from, double to)
{
    double overlap = (stack->last_tick < to ? stack->last_tick : to) -
                     (stack->first_tick > from ? stack->first_tick : from);
    return overlap > 0
               ? (double)stack->in_use_frees * overlap / (stack->last_tick - stack->first_tick)
               : 0;
}

bool loop_ends_by(const struct window *window, double tick)
{
    if (window->view == VIEW_LARGEST ||
        (series_frees_nearly_all(window->series) && window->view != VIEW_BYTE_FLOOR))
        return window->series->last_tick <= tick;
    double frees[2] = {0}; /* of the stacks that go on, and that stop */
    FOR_EACH (other, &window->set->activities)
        frees[other->last_tick <= tick] += frees_between(other, window->from.tick, window->to.tick);
    return frees[true] > 0 &&
           frees[true] >= fmin(frees[false], (window->to.frees - window->from.frees) / 2);
}

/* Whether the window lies in one turn of a loop that then goes on for longer, as when an optimizer
 * makes its state: most of what is freed next is by stacks that ran before it. */
static bool interrupts_a_loop(const struct window *window)
{
    double from = window->to.tick, to = from + 2 * window->span;
    double frees[2] = {0}; /* of new stacks, and of old ones */
    FOR_EACH (other, &window->set->activities)
        frees[other->first_tick < window->series->first_tick && other->last_tick > to] +=
            frees_between(other, from, to);
    return frees[true] > frees[false];
}

/* Whether its blocks have a few sizes that recur, as a model's layers do. One statement in a loop
 * gives one size, or ever new ones. */
static bool is_layered(const struct window *window)
{
    uint64_t sizes[RESOLUTION];
    size_t count = min_u64(window->last - window->first, RESOLUTION), distinct = 0;
    for (const struct gain *gain = window->last - count; gain < window->last; gain++) {
        size_t same = 0;
        sizes[distinct] = (gain[1].total.bytes - gain->total.bytes) /
                          max_u64(1, gain[1].total.count - gain->total.count);
        while (sizes[same] != sizes[distinct])
            same++;
        distinct += same == distinct;
    }
    return distinct > 1 && 2 * distinct <= count;
}

static double share_of_peak(const struct window *window)
{
    const struct account *account =
        window->set->trace->ledger->accounts[window->series->site->account];
    return (window->points[window->count - 1].bytes - window->points->bytes) /
           fmax(1, (double)account_main_peak(account));
}

static double share_freed(const struct window *window)
{
    return (window->to.frees - window->from.frees) / window->span;
}

static bool keeps_busy(const struct window *window)
{
    return share_freed(window) >= 0.6; /* it frees more than one staging buffer a layer */
}

bool outweighs_a_pass(const struct window *window)
{
    return window->series->kind == GROWTH_IN_USE && window->count >= MANY_GAINS &&
           share_of_peak(window) > (keeps_busy(window) ? MUCH_OF_PEAK : MODEL_COPY_OF_PEAK);
}

static enum verdict judge_by_other_work(const struct window *window, double due_tick,
                                        bool loop_ends)
{
    const struct run_clock *clock = &window->set->clock;
    const struct series *series = window->series;
    struct instant from = window->from, to = window->to, due = clock_at(clock, due_tick);
    double run_share = window->span / clock->now.tick;
    bool is_busy = keeps_busy(window);
    bool work_before = clock_at(clock, series->first_tick).frees >= MIN_WORK;
    bool work_after =
        clock->now.frees - due.frees >= MIN_WORK || clock->now.steps - due.steps > MIN_STEPS;
    bool released = 2 * (double)series->live.bytes < window->points[window->count - 1].bytes;
    bool may_be_results = series->kind == GROWTH_IN_USE && !series->is_total &&
                          window->count >= MANY_GAINS / 2 && clock->steps->source != STEPS_MARKED &&
                          !is_layered(window) &&
                          site_phase(&window->set->trace->catalog, series->site) != PHASE_BUILDING;
    if (clock->steps->certain && to.tick <= clock->first_step_tick) {
        /* The first step may keep a block for each layer, but its stacks go on. */
        bool is_own_loop = may_be_results && loop_ends_by(window, clock->first_step_tick);
        return is_busy && (is_own_loop || run_share >= 1.0 / 3) ? VERDICT_UNKNOWN : VERDICT_NONE;
    }
    if (!is_busy && work_after && !released && interrupts_a_loop(window))
        return VERDICT_NONE;
    if (share_freed(window) < 0.25) {
        double idle_ns = (double)window->set->trace->ledger->t_ns - to.t_ns;
        bool rests = idle_ns > to.t_ns - from.t_ns;
        bool waits = rests && idle_ns > NS_PER_S && !work_after;
        if (!work_after && !released && !waits)
            return rests && !work_before ? VERDICT_UNKNOWN : VERDICT_GROWS;
        bool is_last_phase =
            !work_after && share_of_peak(window) > MODEL_COPY_OF_PEAK &&
            ((work_before && window->count > RESOLUTION / 2) || (run_share >= 0.5 && !waits));
        return is_last_phase || (may_be_results && !waits && share_of_peak(window) > MUCH_OF_PEAK)
                   ? VERDICT_UNKNOWN
                   : VERDICT_NONE;
    }
    if (!work_after || !loop_ends)
        return VERDICT_GROWS;
    if ((released || !work_before) && run_share < 1.0 / 3)
        return is_busy && may_be_results ? VERDICT_UNKNOWN : VERDICT_NONE;
    return is_busy ? VERDICT_GROWS : VERDICT_UNKNOWN;
}

/* Where memory in use falls, a model is being converted to smaller blocks, as in quantizing; or a
 * loop uses up its inputs, and may leak beside that. */
enum verdict unless_set_up(const struct window *window, double due_tick, bool loop_ends)
{
    const struct series *series = window->series;
    enum verdict verdict = judge_by_other_work(window, due_tick, loop_ends);
    if (!backdrop_falls(&series->backdrop, series->allocs, series->kept.bytes))
        return verdict;
    return is_layered(window) ? VERDICT_NONE : min_u64(verdict, VERDICT_UNKNOWN);
}

bool may_be_set_up(const struct window *window)
{
    return !window->has_steps && unless_set_up(window, window->to.tick, true) == VERDICT_NONE;
}
