#include "tools/analysis/history/history.h"

#include <stdlib.h>

#include "base/units.h"
#include "pool/steps/repeat.h"
#include "tools/analysis/history/step_sites.h"

/* A program trains if backward passes make at least a tenth of its allocations. */
enum { TRAINING_DIVISOR = 10 };

/* Each turn between forward and backward lies within one layer's iteration, so a few iterations
 * with both passes show steps only if they come in a row. */
enum { MIN_TRAINING_STEPS_IN_A_ROW = 4, MIN_TRAINING_STEPS = 12 };

/* A model is built layer by layer, which is no loop of steps. Where more than a quarter of the
 * allocations meanwhile are others, it is being used too, and may be made again and again. */
enum { BUILDING_DIVISOR = 4 };

enum { MIN_REGULAR_STEPS = 8 }; /* fewer may be alike by chance */

struct history {
    struct records records;
    struct steps steps;

    /* While replaying by the repeat. */
    struct repeat *repeat;
    struct step_site *sites; /* by site */
    uint64_t unanchored_steps,
        begun; /* steps: those before the first that the detector marks, and so far */
    uint64_t building, watched; /* allocations: those that build the model, and all so far */
    struct record boundary;
    const struct record *after_boundary;
};

struct history *history_new(void)
{
    struct history *history = must_calloc(1, sizeof *history);
    history->records = records_empty();
    return history;
}

void history_free(struct history *history)
{
    records_clear(&history->records);
    repeat_destroy(history->repeat);
    free(history->sites);
    free(history);
}

void history_add(struct history *history, const struct trace *trace, enum item_kind kind,
                 const struct item *item)
{
    records_add(&history->records, trace, kind, item);
}

/* Whether a step begins with the record. `live_bytes` need only be right up to a constant. */
static bool feed_detector(struct history *history, const struct record *record,
                          uint64_t *live_bytes)
{
    if (record->kind > RECORD_FREE || !record->tick || !history->sites[record->site].watched)
        return false;
    history->watched += record->kind == RECORD_ALLOC;
    if (history->watched <= history->building)
        return false;
    if (record->kind == RECORD_FREE) {
        repeat_free(history->repeat, record->age);
        *live_bytes = minus_or_zero(*live_bytes, record->bytes);
        return false;
    }
    const struct step_site *site = &history->sites[record->site];
    struct repeat_alloc alloc = {site->origin, record->bytes, *live_bytes, site->backward};
    *live_bytes += record->bytes;
    return repeat_alloc(history->repeat, &alloc);
}

/* Sets `building`, and returns how many allocations follow. */
static uint64_t find_building(struct history *history)
{
    uint64_t watched = 0, others = 0;
    tape_rewind(&history->records.tape);
    for (const struct record *record; (record = tape_next(&history->records.tape));) {
        if (record->kind != RECORD_ALLOC || !record->tick || !history->sites[record->site].watched)
            continue;
        watched++;
        if (!history->sites[record->site].builds) {
            others++;
        } else if (others * BUILDING_DIVISOR <= watched) {
            history->building = watched;
            history->steps.building_tick = record->tick;
        }
    }
    return watched - history->building;
}

static void find_repeat(struct history *history, const struct trace *trace)
{
    history->repeat = must(repeat_create());
    history->sites = step_sites_of(trace);
    uint64_t after_building = find_building(history);
    history->steps.only_building = after_building * BUILDING_DIVISOR < history->building;
    uint64_t live_bytes = 0;
    tape_rewind(&history->records.tape);
    for (const struct record *record; (record = tape_next(&history->records.tape));)
        feed_detector(history, record, &live_bytes);

    struct repeat_found found;
    if (repeat_pick_anchor(history->repeat, &found)) {
        history->steps = (struct steps){STEPS_REPEAT, found.steps,
                                        .building_tick = history->steps.building_tick};
        history->unanchored_steps = found.unanchored_steps;
    }
}

/* Forward and backward allocations, in repeats that may be steps or only layers. */
struct pass_counts {
    uint64_t allocs[2], in_step[2]; /* forward, then backward */
    uint64_t with_both, in_a_row;   /* steps */
    bool trains_steadily;
};

static void count_passes(struct pass_counts *passes, const struct history *history,
                         const struct record *record)
{
    if (record->kind == RECORD_STEP) {
        bool has_both = passes->in_step[false] && passes->in_step[true];
        passes->with_both += has_both;
        passes->in_a_row = has_both ? passes->in_a_row + 1 : 0;
        passes->trains_steadily |= passes->in_a_row >= MIN_TRAINING_STEPS_IN_A_ROW;
        passes->in_step[false] = passes->in_step[true] = 0;
    } else if (record->kind == RECORD_ALLOC && history->sites[record->site].watched) {
        passes->allocs[history->sites[record->site].backward]++;
        passes->in_step[history->sites[record->site].backward]++;
    }
}

/* A run of very few training steps may have no repeat but that of its layers, whose activations
 * would look like a leak. Such a repeat has a forward or a backward pass, and not both. */
static void check_repeat(struct steps *steps, const struct pass_counts *passes)
{
    steps->certain = passes->trains_steadily || passes->with_both >= MIN_TRAINING_STEPS;
    if (!steps->certain && steps->boundaries > 2 * passes->with_both &&
        passes->allocs[true] * TRAINING_DIVISOR >= passes->allocs[false] + passes->allocs[true])
        *steps = (struct steps){STEPS_NONE, .only_layers = true};
}

/* The means are over the steps that no summary interrupts. */
static void measure_steps(struct history *history)
{
    struct steps *steps = &history->steps;
    struct pass_counts passes = {0};
    struct record began = {0};
    uint64_t whole = 0, alike = 0, allocs = 0, ns = 0, ticks = 0, allocs_now = 0, allocs_before = 0;
    bool intact = false;
    history_rewind(history);
    for (const struct record *record; (record = history_next(history));) {
        if (steps->source == STEPS_REPEAT)
            count_passes(&passes, history, record);
        allocs_now += record->kind == RECORD_ALLOC;
        intact &= record->kind != RECORD_SUMMARY;
        if (record->kind != RECORD_STEP)
            continue;
        if (intact) {
            uint64_t change = (uint64_t)llabs((int64_t)(allocs_now - allocs_before));
            alike += whole++ == 0 || change <= allocs_now / 4 + 1;
            allocs += allocs_now;
            ns += record->t_ns - began.t_ns;
            ticks += record->tick - began.tick;
        }
        steps->boundaries++;
        began = *record;
        allocs_before = allocs_now;
        allocs_now = 0;
        intact = true;
    }
    steps->mean_allocs = whole ? allocs / whole : 0;
    steps->mean_ns = whole ? ns / whole : 0;
    steps->mean_ticks = whole ? (double)ticks / (double)whole : 0;
    steps->regular = whole >= MIN_REGULAR_STEPS && 10 * alike >= 9 * whole;
    if (steps->source == STEPS_REPEAT)
        check_repeat(steps, &passes);
}

void history_finish(struct history *history, const struct trace *trace)
{
    records_finish(&history->records, trace);
    if (trace->ledger->steps >= 2)
        history->steps =
            (struct steps){STEPS_MARKED, .count = trace->ledger->steps, .certain = true};
    else
        find_repeat(history, trace);
    if (history->steps.source != STEPS_NONE)
        measure_steps(history);
    if (!history->steps.certain && step_sites_show_few_passes(trace, history->sites))
        history->steps = (struct steps){STEPS_NONE, .only_layers = true};
}

struct history *history_read(struct reading *reading)
{
    struct history *history = history_new();
    struct item item;
    for (enum item_kind kind; (kind = reading_next(reading, &item)) > ITEM_END;)
        history_add(history, &reading->trace, kind, &item);
    history_finish(history, &reading->trace);
    return history;
}

const struct steps *history_steps(const struct history *history)
{
    return &history->steps;
}

uint32_t history_reserving_stack(const struct history *history, uint32_t site)
{
    return records_reserving_stack(&history->records, site);
}

void history_rewind(struct history *history)
{
    tape_rewind(&history->records.tape);
    if (history->repeat)
        repeat_rewind(history->repeat);
    history->watched = 0;
    history->begun = history->unanchored_steps;
    history->after_boundary = NULL;
}

const struct record *history_next(struct history *history)
{
    const struct record *record = history->after_boundary;
    history->after_boundary = NULL;
    if (record)
        return record;
    enum step_source source = history->steps.source;
    do
        record = tape_next(&history->records.tape);
    while (record && record->kind == RECORD_STEP && source != STEPS_MARKED); /* a lone mark */

    if (!record || source != STEPS_REPEAT || !feed_detector(history, record, &(uint64_t){0}) ||
        history->begun++ == 0)
        return record;
    history->boundary =
        (struct record){record->t_ns, history->begun - 1, RECORD_STEP, .tick = record->tick};
    history->after_boundary = record;
    return &history->boundary;
}
