/* What the report shows of one process in full, beyond its stats. Its size is bounded by the
 * trace's live blocks and stacks. The results outlive the reading. One thread at a time. */
#pragma once

#include "pool/size_class.h"
#include "tools/analysis/history/history.h"
#include "tools/analysis/history/lifetimes.h"
#include "tools/analysis/leaks/leaks.h"
#include "tools/analysis/spikes/spikes.h"
#include "tools/analysis/stats.h"
#include "tools/report/block_map.h"
#include "tools/report/timeline.h"

enum {
    DETAIL_ROWS = 4096,                 /* the most lines, stacks, steps or refusals of a kind */
    CHARTED_LINES = TIMELINE_PARTS - 1, /* the last part is all the others */
};

struct class_tally {
    uint64_t top_bytes;
    uint64_t allocs, bytes;
    uint64_t flagged_hits;
    uint64_t inferred_hits; /* allocations that took nothing from the level below */
};

struct line_detail {
    const struct line *line;
    struct tally tally;
    struct amount at_peak;
    uint64_t most_bytes; /* its own highest */
    uint64_t end_bytes;
    uint8_t owner;
};

struct shown_stack {
    line_list frames; /* innermost first */
    struct amount amount;
};

struct refusal {
    uint64_t t_ns, bytes;
    uint32_t stack;
    const struct line *line;
    bool is_final; /* the program saw it; otherwise a framework flushed its cache and asked again */
};

struct swap_tally {
    uint64_t out_bytes, in_bytes;
    uint64_t demand_bytes; /* of both, what the program waited for */
};

/* Pauses and sleeps. */
struct pause_tally {
    uint64_t count, most_bytes;
    uint64_t ended_ns; /* the length of those that have ended */
    bool is_open;
};

struct memory_detail {
    int16_t device;
    uint8_t memory;
    struct timeline by_owner, by_line;
    struct timeline by_category; /* empty if no model was found */
    struct block_map map;
    struct swap_tally swaps;
    struct pause_tally pauses;
    struct class_tally block_classes[SIZE_CLASSES], tensor_classes[SIZE_CLASSES];
    ARRAY_OF(struct line_detail) lines;  /* those with a colour in the charts first, then by size */
    ARRAY_OF(struct shown_stack) stacks; /* at the peak, largest first */
    ARRAY_OF(struct refusal) refusals;   /* the first ones, and the last */

    /* Private. */
    uint64_t owner_bytes[OWNERS];
    bool grew[BLOCK_LEVELS]; /* since the last allocation at the level above */
};

struct step_mark {
    uint64_t t_ns;
    uint64_t number; /* of steps before it */
};

struct detail {
    ARRAY_OF(struct memory_detail *) memories; /* in the ledger's order */
    struct steps steps;
    ARRAY_OF(struct step_mark) step_marks; /* evenly thinned */
    struct spikes spikes;
    struct leaks leaks;

    /* Private. */
    struct history *history;
    struct lifetimes lifetimes;
    uint64_t unmatched; /* the ledger's, at the last event */
};

struct detail *detail_new(void);
void detail_observe(struct detail *detail, const struct trace *trace, enum item_kind kind,
                    const struct item *item);
void detail_add_categories(struct detail *detail,
                           struct reading *reading); /* after the last item */
void detail_conclude(struct detail *detail, struct reading *reading);
void detail_free(struct detail *detail); /* NULL is fine */

/* Part of detail_conclude: replays the history for the lines, their timelines and the steps. */
void detail_replay(struct detail *detail, struct reading *reading);
