#include "tools/analysis/history/history.h"

#include <stdlib.h>

#include "base/units.h"
#include "pool/steps/repeat.h"
#include "tools/analysis/history/step_sites.h"

/* A program trains if backward passes make at least a tenth of its allocations. */
enum { TRAINING_DIVISOR = 10 };

/* Each turn between forward and backward lies within some layer's round, so a few rounds with both
 * passes show steps only if they come in a row. */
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
    struct voice *voices; /* by site */
    uint64_t unseen, begun;
    uint64_t building, heard; /* allocations: those that the detector isn't told, and so far */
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
    free(history->voices);
    free(history);
}

void history_add(struct history *history, const struct trace *trace, enum item_kind kind,
                 const struct item *item)
{
    records_add(&history->records, trace, kind, item);
}

/* Whether a step begins with the record. `live_bytes` need only be right up to a constant. */
static bool tell_detector(struct history *history, const struct record *record,
                          uint64_t *live_bytes)
{
    if (record->kind > RECORD_FREE || !history->voices[record->site].heard)
        return false;
    history->heard += record->kind == RECORD_ALLOC;
    if (history->heard <= history->building)
        return false;
    if (record->kind == RECORD_FREE) {
        repeat_free(history->repeat, record->age);
        *live_bytes = minus_or_zero(*live_bytes, record->bytes);
        return false;
    }
    const struct voice *voice = &history->voices[record->site];
    struct repeat_alloc alloc = {voice->origin, record->bytes, *live_bytes, voice->backward};
    *live_bytes += record->bytes;
    return repeat_alloc(history->repeat, &alloc);
}

/* Sets `building`, and returns how many allocations follow. */
static uint64_t find_building(struct history *history)
{
    uint64_t heard = 0, others = 0;
    tape_rewind(&history->records.tape);
    for (const struct record *record; (record = tape_next(&history->records.tape));) {
        if (record->kind != RECORD_ALLOC || !history->voices[record->site].heard)
            continue;
        heard++;
        if (!history->voices[record->site].builds) {
            others++;
        } else if (others * BUILDING_DIVISOR <= heard) {
            history->building = heard;
            history->steps.building_tick = record->tick;
        }
    }
    return heard - history->building;
}

static void find_repeat(struct history *history, const struct trace *trace)
{
    history->repeat = must(repeat_create());
    history->voices = step_sites_of(trace);
    uint64_t after_building = find_building(history);
    history->steps.only_building = after_building * BUILDING_DIVISOR < history->building;
    uint64_t live_bytes = 0;
    tape_rewind(&history->records.tape);
    for (const struct record *record; (record = tape_next(&history->records.tape));)
        tell_detector(history, record, &live_bytes);

    struct repeat_found found;
    if (repeat_settle(history->repeat, &found)) {
        history->steps = (struct steps){STEPS_REPEAT, found.steps,
                                        .building_tick = history->steps.building_tick};
        history->unseen = found.unseen;
    }
}

/* Over the steps that no summary interrupts. */
static void measure_steps(struct history *history)
{
    struct steps *steps = &history->steps;
    uint64_t whole = 0, allocs = 0, allocs_now = 0, total_ns = 0, began_ns = 0;
    uint64_t ticks = 0, began_tick = 0, alike = 0, allocs_before = 0;
    bool intact = false;
    history_rewind(history);
    for (const struct record *record; (record = history_next(history));) {
        allocs_now += record->kind == RECORD_ALLOC;
        intact &= record->kind != RECORD_SUMMARY;
        if (record->kind != RECORD_STEP)
            continue;
        whole += intact;
        allocs += intact ? allocs_now : 0;
        total_ns += intact ? record->t_ns - began_ns : 0;
        ticks += intact ? record->tick - began_tick : 0;
        alike += intact &&
                 (whole == 1 ||
                  4 * (uint64_t)llabs((int64_t)(allocs_now - allocs_before)) <= allocs_now + 4);
        allocs_before = allocs_now;
        began_tick = record->tick;
        steps->boundaries++;
        began_ns = record->t_ns;
        allocs_now = 0;
        intact = true;
    }
    steps->mean_allocs = whole ? allocs / whole : 0;
    steps->mean_ns = whole ? total_ns / whole : 0;
    steps->mean_ticks = whole ? (double)ticks / (double)whole : 0;
    steps->regular = whole >= MIN_REGULAR_STEPS && 10 * alike >= 9 * whole;
}

/* A run of very few training steps may have no repeat but that of its layers, whose activations
 * would look like a leak. Such rounds have a forward or a backward pass, and not both. */
static void check_repeat(struct history *history)
{
    uint64_t allocs[2] = {0}, in_step[2] = {0}, with_both = 0; /* forward, then backward */
    uint64_t in_a_row = 0;
    history_rewind(history);
    for (const struct record *record; (record = history_next(history));) {
        if (record->kind == RECORD_STEP) {
            bool has_both = in_step[false] && in_step[true];
            with_both += has_both;
            in_a_row = has_both ? in_a_row + 1 : 0;
            history->steps.certain |= in_a_row >= MIN_TRAINING_STEPS_IN_A_ROW;
            in_step[false] = in_step[true] = 0;
        } else if (record->kind == RECORD_ALLOC && history->voices[record->site].heard) {
            allocs[history->voices[record->site].backward]++;
            in_step[history->voices[record->site].backward]++;
        }
    }
    history->steps.certain |= with_both >= MIN_TRAINING_STEPS;
    if (!history->steps.certain &&
        allocs[true] * TRAINING_DIVISOR >= allocs[false] + allocs[true] &&
        history->steps.boundaries > 2 * with_both)
        history->steps = (struct steps){STEPS_NONE, .only_layers = true};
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
    if (history->steps.source == STEPS_REPEAT)
        check_repeat(history);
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

void history_rewind(struct history *history)
{
    tape_rewind(&history->records.tape);
    if (history->repeat)
        repeat_rewind(history->repeat);
    history->heard = 0;
    history->begun = history->unseen;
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

    if (!record || source != STEPS_REPEAT || !tell_detector(history, record, &(uint64_t){0}) ||
        history->begun++ == 0)
        return record;
    history->boundary =
        (struct record){record->t_ns, history->begun - 1, RECORD_STEP, .tick = record->tick};
    history->after_boundary = record;
    return &history->boundary;
}
