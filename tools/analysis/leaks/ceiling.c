#include "tools/analysis/leaks/ceiling.h"

/* Random sizes set 0.7 new highs in the later half of any run, and this many once in 10^7. */
enum { FEWEST_HIGHS = 9 };

/* The index of the first high in this last share of the series' time. */
static size_t first_in_last(const struct series *series, double share)
{
    const struct staircase *highs = &series->views[VIEW_CEILING];
    double tick = series->last_tick - share * (series->last_tick - series->first_tick);
    return PARTITION_POINT(i, highs->gains.count, highs->gains.items[i].tick < tick);
}

struct trend ceiling_trend(const struct series_set *set, const struct series *series)
{
    const struct gain *highs = series->views[VIEW_CEILING].gains.items;
    size_t count = series->views[VIEW_CEILING].gains.count;
    size_t half = first_in_last(series, 0.5), quarter = first_in_last(series, 0.25);
    /* Only a total has highs inside summaries, and it isn't needed elsewhere. */
    bool applies = series->is_total ? set->trace->gap_count : series_frees_nearly_all(series);
    if (!applies || count - half < FEWEST_HIGHS || quarter == count)
        return (struct trend){0};

    const struct gain *last = &highs[count - 1];
    struct window window = {set, series, .view = VIEW_CEILING};
    window_fill(&window, &highs[half], last);
    /* Without steps, a short rise may be one request, or one pass through a model's layers. */
    if (window.count < FEWEST_HIGHS || (!window.has_steps && 8 * window.span < set->clock.now.tick))
        return (struct trend){0};
    bool slows = 4 * (double)(last->total.bytes - highs[quarter].total.bytes) < window.rise;
    if (slows || series->last_tick - last->tick > window_quiet_by_chance(&window, ODDS_RULED_OUT))
        return (struct trend){0};
    return (struct trend){VERDICT_UNKNOWN, VIEW_CEILING, window.from,           window.to,
                          window.rise,     last->total,  window_growth(&window)};
}
