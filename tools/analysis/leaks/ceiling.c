#include "tools/analysis/leaks/ceiling.h"

/* Random sizes set 0.7 new highs in the later half of any run, and this many once in 10^5. */
enum { FEWEST_HIGHS = 7 };

/* How many highs come before this last share of the stack's time. */
static size_t highs_before(const struct staircase *highs, const struct series *stack, double share)
{
    double tick = stack->last_tick - share * (stack->last_tick - stack->first_tick);
    return PARTITION_POINT(i, highs->gains.count, highs->gains.items[i].tick <= tick);
}

struct trend ceiling_trend(const struct series_set *set, const struct series *series,
                           const struct series *stack)
{
    const struct staircase *ceiling = &series->views[VIEW_CEILING];
    const struct gain *highs = ceiling->gains.items;
    size_t half = highs_before(ceiling, stack, 0.5), quarter = highs_before(ceiling, stack, 0.25),
           count = highs_before(ceiling, stack, 0);
    if (!series_frees_nearly_all(stack) || count - half < FEWEST_HIGHS || quarter == count)
        return (struct trend){0};

    const struct gain *last = &highs[count - 1];
    struct window window = {set, series, .view = VIEW_CEILING};
    window_fill(&window, &highs[half], last);
    /* Without steps, a short rise may be one request, or one pass through a model's layers. */
    if (window.count < FEWEST_HIGHS || (!window.has_steps && 8 * window.span < set->clock.now.tick))
        return (struct trend){0};
    bool slows =
        4 * (double)(last->total.bytes - highs[quarter - (quarter > 0)].total.bytes) < window.rise;
    if (slows || stack->last_tick - last->tick > window_quiet_by_chance(&window, ODDS_RULED_OUT))
        return (struct trend){0};
    return (struct trend){VERDICT_UNKNOWN, VIEW_CEILING, window.from,           window.to,
                          window.rise,     last->total,  window_growth(&window)};
}
