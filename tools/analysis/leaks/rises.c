#include "tools/analysis/leaks/rises.h"

#include <math.h>

enum { MIN_TIME_DIVISOR = 5 }; /* growth within a fifth of a trace's time is its set-up */

static struct series series_of(const struct samples *samples, const struct row_samples *row,
                               const double *at)
{
    return (struct series){row->bytes, at, samples->count,
                           row->last.count >= row->first.count + MIN_SAMPLES - 1};
}

static bool grows(const struct trace *trace, const struct samples *samples,
                  const struct row_samples *row, size_t *first)
{
    bool by_summaries = samples->source == TICKS_SUMMARIES;
    struct series series =
        series_of(samples, row, by_summaries ? samples->at_ns : samples->at_tick);
    if (!trend_grows(&series, first))
        return false;
    /* Such ticks may fall anywhere in a step, so they must show more than the steps did. */
    if (by_summaries || samples->is_sequel)
        return row->last.bytes > row->event_high_bytes;
    double growing_ns = samples->at_ns[samples->count - 1] - samples->at_ns[*first];
    return samples->source != TICKS_TIME ||
           growing_ns * MIN_TIME_DIVISOR >= (double)trace->ledger->t_ns;
}

static struct growth growth_of_trend(const struct samples *samples, const struct row_samples *row,
                                     size_t first)
{
    struct series by_step = series_of(samples, row, samples->at_step);
    struct series by_time = series_of(samples, row, samples->at_ns);
    return (struct growth){samples->steps_known ? trend_rate(&by_step, first) : 0,
                           trend_rate(&by_time, first) * NS_PER_S};
}

struct growth growth_by_tick(const struct samples *samples, double per_tick)
{
    size_t end = samples->count - 1;
    double span_ns = samples->at_ns[end] - samples->at_ns[0];
    double ticks_per_second = span_ns > 0 ? samples->at_tick[end] / span_ns * NS_PER_S : 0;
    return (struct growth){samples->source == TICKS_STEPS ? per_tick : 0,
                           per_tick * ticks_per_second};
}

/* Over the rounds of an inner loop, such as layers or tokens, a climb is normal. */
double final_climb(const struct samples *samples, const struct row_samples *row)
{
    return samples->ticks_are_certain_steps ? bursts_final_climb(&row->bursts, samples->ticks - 1)
                                            : 0;
}

uint64_t whole_bytes(double rate)
{
    return rate > 0 ? (uint64_t)fmin(round(rate), 0x1p62) : 0;
}

void growth_add(struct growth *sum, struct growth more)
{
    sum->per_step += more.per_step;
    sum->per_second += more.per_second;
}

/* These two replace all of `rise` but its site, if the row grows. */
static bool take_trend(struct rise *rise, const struct trace *trace, const struct samples *samples,
                       const struct row_samples *row)
{
    size_t first;
    if (samples->source == TICKS_NONE || !grows(trace, samples, row, &first))
        return false;
    *rise = (struct rise){true, first, growth_of_trend(samples, row, first), row->last,
                          rise->largest_site};
    return true;
}

static bool take_climb(struct rise *rise, const struct samples *samples,
                       const struct row_samples *row)
{
    if (row->bursts.count || final_climb(samples, row) <= 0)
        return false;
    size_t first = row->bursts.climb.from_tick * samples->count / samples->ticks;
    *rise = (struct rise){true, first, growth_by_tick(samples, final_climb(samples, row)),
                          row->last, rise->largest_site};
    return true;
}

void rise_add(struct rise *sum, struct rise more)
{
    sum->first = sum->grows ? min_u64(sum->first, more.first) : more.first;
    sum->grows = true;
    growth_add(&sum->growth, more.growth);
    sum->live.bytes += more.live.bytes;
    sum->live.count += more.live.count;
}

/* One line may stand for a whole model, whose other blocks vary by far more than the leak adds. So
 * each stack that gained blocks is judged on its own. A final climb is too little proof among so
 * many: it only tells which stacks to blame, if their line grows. */
static void judge_stacks(struct rise *rises, const struct by_line *by_line,
                         const struct by_line *stacks, const struct trace *trace,
                         const struct samples *samples, uint64_t *grown_bytes)
{
    for (uint32_t site = 0; site < trace->ledger->site_count; site++) {
        if (stacks->row_of_site[site] == NO_ROW)
            continue;
        const struct row_samples *row = &samples->rows[stacks->row_of_site[site]];
        struct rise own = {0}, *line = &rises[by_line->row_of_site[site]];
        if (take_trend(&own, trace, samples, row))
            rise_add(line, own);
        else if (!take_climb(&own, samples, row))
            grown_bytes[site] = 0;
        if (grown_bytes[site] > (line->largest_site ? grown_bytes[line->largest_site - 1] : 0))
            line->largest_site = site + 1;
    }
}

struct rise *rises_find(const struct by_line *by_line, struct history *history,
                        const struct trace *trace, struct samples *samples)
{
    struct rise *rises = must_calloc(by_line->rows.count, sizeof *rises);
    struct by_line stacks = by_line_split(by_line, samples->grown_bytes);
    if (stacks.rows.count) {
        struct samples *by_stack = samples_take(&stacks, history, trace, samples->is_sequel);
        judge_stacks(rises, by_line, &stacks, trace, by_stack, samples->grown_bytes);
        samples_free(by_stack);
    }
    by_line_clear(&stacks);

    /* The line as a whole also shows a regrown block, and a leak spread over many stacks. */
    for (size_t i = 0; i < by_line->rows.count; i++)
        if (!take_trend(&rises[i], trace, samples, &samples->rows[i]) && !rises[i].grows)
            take_climb(&rises[i], samples, &samples->rows[i]);
    return rises;
}
