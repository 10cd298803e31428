#include "tools/analysis/history/history.h"

#include <stdlib.h>

#include "base/units.h"
#include "pool/steps/repeat.h"
#include "tools/analysis/history/once_a_step.h"
#include "tools/analysis/history/passes.h"

/* A model is built layer by layer, which is no loop of steps. Where more than a quarter of the
 * allocations meanwhile are others, it is being used too, and may be made again and again. */
enum { BUILDING_DIVISOR = 4 };

enum { MIN_REGULAR_STEPS = 8 }; /* fewer may be alike by chance */

/* How many loops in a row are looked at, and how much shorter a regular one may be than an
 * irregular one before it. */
enum { MAX_LOOPS = 4, REGULAR_LOOP_DIVISOR = 4 };

/* A repeat in the watched allocations. Positions count those. */
struct loop {
    struct repeat *repeat;
    uint64_t skipped;          /* the detector sees only what comes after this position */
    uint64_t unanchored_steps; /* those before the first that the detector marks */
    uint64_t first, last;      /* the positions of its boundaries */
    uint64_t origin;           /* of the allocation that begins a step */
};

struct history {
    struct records records;
    struct steps steps;

    /* While replaying by the repeat. */
    struct loop loop;
    uint64_t building_tick;
    struct step_site *sites; /* by site */
    uint64_t begun, watched; /* steps and allocations so far */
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
    repeat_destroy(history->loop.repeat);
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
    if (history->watched <= history->loop.skipped)
        return false;
    if (record->kind == RECORD_FREE) {
        repeat_free(history->loop.repeat, record->age);
        *live_bytes = minus_or_zero(*live_bytes, record->bytes);
        return false;
    }
    const struct step_site *site = &history->sites[record->site];
    struct repeat_alloc alloc = {site->origin, record->bytes, *live_bytes, site->backward};
    *live_bytes += record->bytes;
    return repeat_alloc(history->loop.repeat, &alloc);
}

static bool is_watched_alloc(const struct history *history, const struct record *record)
{
    return record->kind == RECORD_ALLOC && record->tick && history->sites[record->site].watched;
}

/* Skips the building of a model, and returns how many allocations follow. */
static uint64_t find_building(struct history *history)
{
    uint64_t watched = 0, others = 0;
    tape_rewind(&history->records.tape);
    for (const struct record *record; (record = tape_next(&history->records.tape));) {
        if (!is_watched_alloc(history, record))
            continue;
        watched++;
        if (!history->sites[record->site].builds) {
            others++;
        } else if (others * BUILDING_DIVISOR <= watched) {
            history->loop.skipped = watched;
            history->steps.building_tick = history->building_tick = record->tick;
        }
    }
    return watched - history->loop.skipped;
}

/* The means are over the steps that no summary interrupts. */
static void measure_steps(struct history *history)
{
    struct steps *steps = &history->steps;
    struct pass_counts passes = {0};
    struct record began = {0};
    uint64_t whole = 0, alike = 0, allocs = 0, ns = 0, ticks = 0, allocs_now = 0, allocs_before = 0;
    bool intact = false;
    steps->boundaries = 0;
    history_rewind(history);
    for (const struct record *record; (record = history_next(history));) {
        if (steps->source == STEPS_REPEAT)
            passes_count(&passes, history->sites, record);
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
        if (history->after_boundary) { /* of a repeat */
            history->loop.first = steps->boundaries ? history->loop.first : history->watched;
            history->loop.last = history->watched;
            history->loop.origin = history->sites[history->after_boundary->site].origin;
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
        passes_judge_repeat(&passes, steps);
}

/* Replaces the history's loop, which the caller keeps, and its steps. */
static bool find_loop(struct history *history, uint64_t skipped)
{
    history->loop = (struct loop){must(repeat_create()), .skipped = skipped};
    history_rewind(history);
    uint64_t live_bytes = 0;
    for (const struct record *record; (record = tape_next(&history->records.tape));)
        feed_detector(history, record, &live_bytes);

    struct repeat_found found;
    if (!repeat_pick_anchor(history->loop.repeat, &found))
        return false;
    history->steps =
        (struct steps){STEPS_REPEAT, found.steps, .building_tick = history->building_tick};
    history->loop.unanchored_steps = found.unanchored_steps;
    measure_steps(history);
    return true;
}

/* Otherwise it is an inner loop of the one before it, in a last step that is long. */
static bool loop_is_new_code(struct history *history)
{
    uint64_t watched = 0;
    tape_rewind(&history->records.tape);
    for (const struct record *record;
         watched < history->loop.skipped && (record = tape_next(&history->records.tape));) {
        if (!is_watched_alloc(history, record))
            continue;
        if (history->sites[record->site].origin == history->loop.origin)
            return false;
        watched++;
    }
    return true;
}

/* Set-up has loops of its own, as when a compiler tries one kernel after another, and the detector
 * may settle on one. So unless the steps are certain, a longer loop after them takes their place.
 */
static void prefer_later_loop(struct history *history)
{
    uint64_t total = history->watched, after = history->loop.last;
    for (int i = 1; i < MAX_LOOPS && !history->steps.certain; i++) {
        struct loop earlier = history->loop;
        struct steps steps = history->steps;
        uint64_t length = earlier.last - earlier.first;
        uint64_t least =
            steps.regular || steps.only_layers ? length : length / REGULAR_LOOP_DIVISOR;
        if (total - after <= least)
            return;
        bool found = find_loop(history, after);
        const struct loop *later = &history->loop;
        after = found ? later->last : total;
        if (found && history->steps.source == STEPS_REPEAT &&
            later->last - later->first > (history->steps.regular ? least : length) &&
            loop_is_new_code(history)) {
            repeat_destroy(earlier.repeat);
        } else {
            repeat_destroy(later->repeat);
            history->loop = earlier;
            history->steps = steps;
        }
    }
}

static void find_repeat(struct history *history, const struct trace *trace)
{
    history->sites = step_sites_of(trace);
    uint64_t after_building = find_building(history);
    history->steps.only_building = after_building * BUILDING_DIVISOR < history->loop.skipped;
    if (find_loop(history, history->loop.skipped))
        prefer_later_loop(history);
    if (history->steps.source == STEPS_REPEAT) {
        uint64_t more = steps_before_replays(history, history->sites, trace->ledger->site_count);
        history->steps.count += more;
        history->loop.unanchored_steps += more;
        if (more)
            measure_steps(history);
    }
    if (history->steps.regular && !history->steps.certain)
        history->steps.own_temporary = steps_have_own_temporary(history, history->sites);
}

void history_finish(struct history *history, const struct trace *trace)
{
    records_finish(&history->records, trace);
    if (trace->ledger->steps >= 2) {
        history->steps =
            (struct steps){STEPS_MARKED, .count = trace->ledger->steps, .certain = true};
        measure_steps(history);
    } else {
        find_repeat(history, trace);
    }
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
    if (history->loop.repeat)
        repeat_rewind(history->loop.repeat);
    history->watched = 0;
    history->begun = history->loop.unanchored_steps;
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
