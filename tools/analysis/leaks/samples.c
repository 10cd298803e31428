#include "tools/analysis/leaks/samples.h"

#include <stdlib.h>

/* Several to a sample, so that requests in flight at one tick don't count as growth. */
enum { TIME_TICKS = 8 * MAX_SAMPLES };

/* Within less than two steps' allocations, growth may be the activations of one ragged step. */
enum { MIN_SEQUEL_STEPS = 2 };

struct sampler {
    struct samples *samples;
    struct by_line *by_line;
    const struct steps *steps;
    ARRAY_OF(uint32_t) changed; /* rows */
    uint64_t *halfway_counts;   /* by site */
    uint64_t tick;
    uint64_t allocs, allocs_seen;
    uint64_t boundaries_left; /* before a sequel begins */
};

static uint64_t total_bytes(const struct by_line *by_line)
{
    uint64_t total = 0;
    for (uint32_t i = 0; i < by_line->ledger->account_count; i++)
        total += by_line->account_bytes[i];
    return total;
}

/* Counts the allocations, and returns how many summaries are worth comparing. A program frees what
 * it has leaked as it exits, so of one that ended they stop at the highest in its last third. */
static uint64_t survey(struct sampler *sampler, struct history *history, const struct trace *trace)
{
    uint64_t seen = 0, usable = 0, highest_bytes = 0;
    by_line_rewind(sampler->by_line, history);
    for (const struct record *record; (record = history_next(history));) {
        by_line_apply(sampler->by_line, record);
        sampler->allocs += record->kind == RECORD_ALLOC;
        if (record->kind == RECORD_STEP && sampler->samples->is_sequel)
            sampler->allocs = seen = usable = 0;
        if (record->kind != RECORD_SUMMARY)
            continue;
        seen++;
        uint64_t bytes = total_bytes(sampler->by_line);
        if (!trace->ended || record->t_ns < trace->ledger->t_ns / 3 * 2 || bytes >= highest_bytes) {
            usable = seen;
            highest_bytes = bytes;
        }
    }
    return usable;
}

/* Counts the ticks of the best source that has enough. */
static void choose_ticks(struct sampler *sampler, struct history *history,
                         const struct trace *trace)
{
    uint64_t summaries = survey(sampler, history, trace), in_gaps_ns = 0;
    for (size_t i = 0; i < trace->gap_count; i++)
        in_gaps_ns += trace->gaps[i].to_ns - trace->gaps[i].from_ns;

    struct samples *samples = sampler->samples;
    const struct steps *steps = sampler->steps;
    bool has_steps = steps->boundaries >= MIN_SAMPLES && !samples->is_sequel;
    bool is_stepless =
        samples->is_sequel
            ? steps->certain && sampler->allocs >= MIN_SEQUEL_STEPS * steps->mean_allocs
            : steps->source == STEPS_NONE && !steps->only_layers && !steps->only_building;
    if (summaries >= MIN_SAMPLES && (samples->is_sequel || in_gaps_ns >= trace->ledger->t_ns / 2)) {
        samples->source = TICKS_SUMMARIES;
        samples->ticks = summaries;
        samples->steps_known = steps->source == STEPS_MARKED || steps->mean_ns;
    } else if (has_steps) {
        samples->source = TICKS_STEPS;
        samples->ticks = steps->boundaries;
        samples->steps_known = true;
        samples->ticks_are_certain_steps = steps->certain;
    } else if (is_stepless && sampler->allocs >= 2 * MIN_SAMPLES) {
        samples->source = TICKS_TIME;
        samples->ticks = min_u64(sampler->allocs, TIME_TICKS);
    }
}

/* Whether there is a tick just before the record takes effect. */
static bool is_tick(struct sampler *sampler, const struct record *record)
{
    const struct samples *samples = sampler->samples;
    if (sampler->tick == samples->ticks || sampler->boundaries_left)
        return false;
    if (samples->source != TICKS_TIME)
        return record->kind == (samples->source == TICKS_STEPS ? RECORD_STEP : RECORD_SUMMARY);
    return record->kind == RECORD_ALLOC &&
           ++sampler->allocs_seen * samples->ticks >= (sampler->tick + 1) * sampler->allocs;
}

static double step_at(const struct sampler *sampler, const struct record *record)
{
    const struct steps *steps = sampler->steps;
    if (record->kind == RECORD_STEP || steps->source == STEPS_MARKED)
        return (double)(uint64_t)record->bytes;
    return steps->mean_ns ? (double)record->t_ns / (double)steps->mean_ns : 0;
}

static void start_sample(struct sampler *sampler, const struct record *record)
{
    struct samples *samples = sampler->samples;
    size_t sample = samples->count++;
    samples->at_ns[sample] = (double)record->t_ns;
    samples->at_step[sample] = step_at(sampler, record);
    samples->at_tick[sample] = (double)sampler->tick;
    for (size_t i = 0; i < sampler->by_line->rows.count; i++)
        samples->rows[i].bytes[sample] = sampler->by_line->rows.items[i].live.bytes;
}

static void note_sites(struct sampler *sampler)
{
    uint64_t ticks = sampler->samples->ticks;
    if (sampler->tick != (ticks - 1) / 2 && sampler->tick != ticks - 1)
        return;
    for (uint32_t i = 0; i < sampler->by_line->ledger->site_count; i++) {
        struct amount live = sampler->by_line->site_live[i];
        sampler->samples->grown_bytes[i] = live.count > sampler->halfway_counts[i] ? live.bytes : 0;
        sampler->halfway_counts[i] = live.count;
    }
}

static void take_tick(struct sampler *sampler, const struct record *record)
{
    struct samples *samples = sampler->samples;
    if (sampler->tick * min_u64(samples->ticks, MAX_SAMPLES) / samples->ticks == samples->count)
        start_sample(sampler, record);
    FOR_EACH (index, &sampler->changed) {
        struct row_samples *row = &samples->rows[*index];
        row->last = sampler->by_line->rows.items[*index].live;
        if (sampler->tick == 0)
            row->first = row->last;
        row->bytes[samples->count - 1] = min_u64(row->bytes[samples->count - 1], row->last.bytes);
        bursts_note(&row->bursts, sampler->tick, row->last);
        row->changed = false;
    }
    sampler->changed.count = 0;
    note_sites(sampler);
    sampler->tick++;
}

static void note_change(struct sampler *sampler, uint32_t index, const struct record *record)
{
    struct row_samples *row = &sampler->samples->rows[index];
    if (record->kind == RECORD_ALLOC &&
        (sampler->samples->source != TICKS_TIME || sampler->boundaries_left))
        row->event_high_bytes =
            max_u64(row->event_high_bytes, sampler->by_line->rows.items[index].live.bytes);
    if (!row->changed)
        *ARRAY_PUSH(&sampler->changed) = index;
    row->changed = true;
}

struct samples *samples_take(struct by_line *by_line, struct history *history,
                             const struct trace *trace, bool is_sequel)
{
    size_t site_count = trace->ledger->site_count;
    struct samples *samples = must_calloc(1, sizeof *samples);
    samples->rows = must_calloc(by_line->rows.count, sizeof *samples->rows);
    samples->grown_bytes = must_calloc(site_count, sizeof *samples->grown_bytes);
    struct sampler sampler = {samples, by_line, history_steps(history),
                              .halfway_counts = must_calloc(site_count, sizeof(uint64_t))};
    samples->is_sequel = is_sequel;
    sampler.boundaries_left = is_sequel ? sampler.steps->boundaries : 0;
    choose_ticks(&sampler, history, trace);

    by_line_rewind(by_line, history);
    for (const struct record *record; samples->ticks && (record = history_next(history));) {
        if (is_tick(&sampler, record))
            take_tick(&sampler, record);
        sampler.boundaries_left -= record->kind == RECORD_STEP && sampler.boundaries_left;
        uint32_t row = by_line_apply(by_line, record);
        if (row != NO_ROW)
            note_change(&sampler, row, record);
    }
    free(sampler.changed.items);
    free(sampler.halfway_counts);
    return samples;
}

void samples_free(struct samples *samples)
{
    free(samples->rows);
    free(samples->grown_bytes);
    free(samples);
}
