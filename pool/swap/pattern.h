/* Predicts when each block is next used, from the step that the program repeats. A step is a
 * sequence of *ops*: submissions, and allocations and frees of large blocks. The pattern searches
 * the recent ops for one, profiles it once (durations, and which blocks each op uses), and then
 * tracks the program's position in it. A wrong prediction costs only time. Private to pool/swap/,
 * under the pool's lock. */
#pragma once

#include "pool/steps/period.h"

enum {
    PATTERN_HISTORY = 1 << 17, /* ops; a step may be half as long */
    PATTERN_SLICES = 128,      /* equal parts of the step's duration */
};

enum pattern_phase { PHASE_SEARCHING, PHASE_PROFILING, PHASE_PREDICTING };

/* A logical id is the same for the corresponding block of every step. It is the position of the op
 * that allocates the block, or a number past the step's length if the block outlives steps. */
#define NO_LOGICAL_ID UINT32_MAX

struct step_op {
    uint64_t signature;
    uint64_t live_bytes;
    uint64_t host_ns; /* the least in three steps, since the host also waits and is interrupted */
    uint64_t device_ns;
    uint64_t span_ns; /* what it adds to the step */
    uint32_t slice;
};

struct past_op {
    uint64_t signature, live_bytes, host_ns;
};

struct pattern {
    enum pattern_phase phase;
    uint64_t op_count;
    struct past_op *history; /* a ring, by op number */

    uint32_t length;   /* 0 if no step is known */
    uint32_t position; /* of the latest op, unless searching */
    uint64_t streak;   /* ops since the last mismatch */
    struct step_op *ops;
    struct period_index index;
    bool timed; /* some op has its `device_ns` */
    uint64_t step_ns, peak_bytes;
    uint64_t slice_peak_bytes[PATTERN_SLICES];
    uint64_t *uses; /* logical id << 32 | position; sorted after profiling */
    size_t use_count, use_capacity;

    uint64_t miss_score;   /* rises with mismatches, and falls with matches */
    uint64_t search_start; /* the op at which that score was last 0 */
    uint64_t next_search;
};

bool pattern_init(struct pattern *pattern); /* from all zero; false if out of memory */
void pattern_clear(struct pattern *pattern);

/* Takes the next op. True if profiling begins with it, which voids all earlier logical ids. */
bool pattern_advance(struct pattern *pattern, struct past_op op);

/* While profiling: the latest op uses this block. */
void pattern_note_use(struct pattern *pattern, uint32_t logical_id);

/* Ops from the latest one to the block's next use: 0 if that op uses it, NEVER if none does. */
#define NEVER UINT32_MAX
uint32_t pattern_next_use(const struct pattern *pattern, uint32_t logical_id);

/* Whether the block is used, and only by ops of one signature. */
bool pattern_has_one_user(const struct pattern *pattern, uint32_t logical_id);

/* How many slices from the latest op's to the one `ops_ahead` later; PATTERN_SLICES at most. */
unsigned pattern_slices_ahead(const struct pattern *pattern, uint32_t ops_ahead);

/* Whether a whole step has matched, so that an unpredicted reference is probably noise. */
static inline bool pattern_is_steady(const struct pattern *pattern)
{
    return pattern->phase == PHASE_PREDICTING && pattern->streak >= pattern->length;
}
