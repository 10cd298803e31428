/* Finds the mechanisms of trace/ledger/mechanism.h that matter in one process: those that have much
 * of a peak, and those that show in the order of its events. One thread at a time. */
#pragma once

#include "tools/analysis/segments.h"
#include "tools/runs/lines.h"
#include "trace/ledger/mechanism.h"

struct mechanism_finding {
    const struct mechanism *mechanism;
    const struct line *line; /* NULL if the trace doesn't have it */
    uint64_t bytes;          /* at the peak; 0 for a mechanism that costs time */
    uint64_t asked_bytes;    /* of pinned memory before rounding; 0 if unknown */
    uint64_t dur_ns, times;  /* for one that costs time */
};

typedef ARRAY_OF(struct mechanism_finding) mechanism_findings;

/* Memory that went back to the driver, only to be allocated again. */
struct refills {
    uint64_t times, dur_ns;
    uint64_t first_ns, last_ns;
};

/* Starts zeroed; all private. */
struct mechanism_watch {
    struct segments segments;
    struct amount most_stranded;
    uint32_t stranded_stack;

    ARRAY_OF(struct refills) emptyings; /* by stack */
    uint32_t emptied_by;                /* the stack of the last empty_cache() */
    uint64_t emptied_bytes;             /* that it freed, and that are not yet allocated again */
    bool is_refilling, is_flushing;

    struct refills pool;
    uint32_t pool_stack;
    bool pool_shrank, pool_regrew;

    struct addr_map rounding; /* by address, what PyTorch added to each live pinned block */
    uint64_t rounding_bytes, most_rounding_bytes;
};

/* Call for every ITEM_EVENT. */
void mechanisms_observe(struct mechanism_watch *watch, const struct trace *trace,
                        const struct item *item);

/* Call for every ITEM_SUMMARY, which hides what became of the segments and blocks so far. */
void mechanisms_forget_blocks(struct mechanism_watch *watch);

/* After the last item. Clears the watch; the caller frees the items. */
mechanism_findings mechanisms_conclude(struct mechanism_watch *watch, struct reading *reading);

/* Only those that have much of an account's peak, which needs no mechanism_watch. Adds to
 * `findings`. */
void mechanisms_at_peak(mechanism_findings *findings, struct reading *reading,
                        const struct account *account);
