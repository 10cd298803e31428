/* Lets an analysis replay a trace without parsing it again: each change in a site's live bytes,
 * divided into steps. Long histories go to a temporary file, so memory follows live
 * blocks and sites, not events. One thread at a time.
 *
 *     struct history *history = history_new();
 *     while ((kind = reading_next(reading, &item)) > ITEM_END)
 *         history_add(history, &reading->trace, kind, &item);
 *     history_finish(history, &reading->trace);
 *     ...history_rewind, history_next...
 */
#pragma once

#include "tools/analysis/history/records.h"
#include "tools/runs/reading.h"

enum step_source { STEPS_NONE, STEPS_MARKED, STEPS_REPEAT };

/* Boundaries cut a trace into a warm-up, whole steps, and what follows the last. The warm-up
 * includes the first step, in which frameworks make their state. */
struct steps {
    enum step_source source;
    uint64_t count;      /* marks, or times that the repeat began */
    uint64_t boundaries; /* RECORD_STEPs in a replay; whole steps lie between them */
    uint64_t mean_allocs;
    uint64_t mean_ns;
    double mean_ticks;      /* see struct record */
    uint64_t building_tick; /* without marks: when a model had been built or loaded */
    bool regular;           /* nine in ten have about as many allocations as the step before */
    bool own_temporary;     /* if only regular: some temporary comes once a step */
    bool
        certain; /* marked, or with a forward and a backward pass: not an inner loop's iterations */
    bool only_layers;   /* with STEPS_NONE: a model runs so briefly that only its layers repeat */
    bool only_building; /* with STEPS_NONE: it does little but build or load a model */
};

struct history;

struct history *history_new(void);
void history_free(struct history *history);

void history_add(struct history *history, const struct trace *trace, enum item_kind kind,
                 const struct item *item);

/* After the last item: finds the steps. */
void history_finish(struct history *history, const struct trace *trace);

/* All of the above, for an analysis with no pass of its own. */
struct history *history_read(struct reading *reading);

const struct steps *history_steps(const struct history *history);

uint32_t history_reserving_stack(const struct history *history, uint32_t site); /* see records.h */

/* Replays from the start. A record is good until the next call; NULL at the end. */
void history_rewind(struct history *history);
const struct record *history_next(struct history *history);
