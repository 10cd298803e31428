/* Exports a run in the formats of other tools. Each function is a callback for output_write, with a
 * struct export as its context. All but export_lifetimes stream their output, so their memory use
 * depends on live blocks and stacks, not on the number of events. */
#pragma once

#include <stdio.h>

#include "tools/runs/reading.h"

enum folded_measure { FOLD_PEAK, FOLD_FAILURE, FOLD_END, FOLD_ALLOCATED };

struct export
{
    const struct run *run;
    uint64_t from_ns, to_ns; /* the window, on the run's clock */
    uint64_t min_bytes;      /* of a block that gets a slice in Perfetto */
    uint64_t device;         /* for the lifetimes; or ANY_DEVICE */
    int measure;             /* enum folded_measure */
    bool native;             /* keep the native frames beneath Python's */
};

bool export_perfetto(FILE *file, void *export);
bool export_folded(FILE *file, void *export);
bool export_snapshot(FILE *file, void *export);
bool export_events(FILE *file, void *export);
bool export_lifetimes(FILE *file, void *export);

/* The ledger's time, on the run's clock. */
static inline uint64_t export_now(const struct reading *reading)
{
    return reading->process->offset_ns + reading->trace.ledger->t_ns;
}

/* As reading_next, but ends at the first item past the window, which the ledger has applied. */
static inline enum item_kind export_next(const struct export *export, struct reading *reading,
                                         struct item *item)
{
    enum item_kind kind = reading_next(reading, item);
    return kind > ITEM_END && export_now(reading) > export->to_ns ? ITEM_END : kind;
}

/* One line on stderr if part of what was read has summaries instead of events. */
void export_note_gaps(const struct reading *reading);

/* Frees a map whose values are malloc'ed strings. */
void export_free_names(struct addr_map *names);
