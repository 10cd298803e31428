/* Plans a step: from a job's latest allocations, computes an address for each one in its repeating
 * step. Private to pool/live_plan/. It reads only its input, so any thread may call. */
#pragma once

#include <stdatomic.h>

#include "base/addr_map.h"
#include "pool/arena/spans.h"
#include "pool/steps/period.h"

/* Requests that must match to resynchronise: few, since until then blocks miss their slots. */
enum { PLAN_MATCH_LENGTH = 4 };

struct past_alloc {
    uint64_t bytes;
    uint32_t lifetime; /* allocations up to its free, its own included; 0 while it is live */
    uint32_t live_kib; /* just before it */
};

/* A large block that is live at the end of the history. */
struct existing_block {
    struct range block;
    struct range chunks; /* those that it keeps mapped */
    uint64_t age;        /* allocations since, its own included */
};

struct step_input {
    struct past_alloc *history;
    size_t history_count;
    uint64_t min_repeated;           /* how much of the history's end must repeat */
    struct existing_block *existing; /* by address */
    size_t existing_count;
    struct range zone; /* where the plan may map new memory */
};

struct slot {
    uint64_t bytes;
    uint64_t addr; /* 0 for a block that is small, or lives for more than two steps */
    bool wraps;    /* live across the point where the fewest bytes are */

    /* slot.h's cache, to find the span at `addr` without a search. */
    struct span *taken, *fixed_below, **below;
};

struct step_plan {
    size_t period; /* allocations in a step */
    size_t count;  /* of slots: two steps' if some block outlives a step, else one's */
    size_t start;  /* the slot before which the fewest bytes are live */
    struct slot *slots;
    struct addr_map taken_in_page; /* of struct span *: slot.h's cache for a slot's first use */
    struct period_index index;     /* of the first step's slots */
    struct range region;           /* in the zone; the other slots lie in holes (holes.h) */
    uint64_t held_bytes;           /* the region, and the chunks under long-lived blocks */
};

/* NULL if the history doesn't end in three equal steps with something to place, if `cancel` was
 * set, or if the host is out of memory. */
struct step_plan *step_plan_make(const struct step_input *input, const atomic_bool *cancel);
void step_plan_destroy(struct step_plan *plan);
