/* The step that a program repeats, as a sequence of *ops*: submissions, and allocations and frees
 * of large blocks. It is found in the recent ops, recorded once with its times and its uses of
 * blocks, and then followed. A wrong pattern costs time and nothing else. For pool/swap/ alone. */
#pragma once

#include "pool/steps/period.h"

enum {
    PATTERN_HISTORY = 1 << 17, /* ops; a step may be half as long */
    PATTERN_SLICES = 128,      /* equal stretches of the step's time */
};

enum phase { PHASE_SEARCHING, PHASE_RECORDING, PHASE_FOLLOWING };

/* Blocks that play the same part in each step share a role: the position at which they are
 * allocated, or a number past the step's length for a block that outlives steps. */
#define NO_ROLE UINT32_MAX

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
    enum phase phase;
    uint64_t op_count;
    struct past_op *history; /* a ring, by op number */

    uint32_t length;   /* 0 if no step is known */
    uint32_t position; /* of the latest op, unless searching */
    uint64_t streak;   /* ops since the program was last outside the step */
    struct step_op *ops;
    struct period_index index;
    bool timed; /* any of them */
    uint64_t step_ns, peak_bytes;
    uint64_t slice_peak_bytes[PATTERN_SLICES];
    uint64_t *uses; /* a role above a position; sorted once recorded */
    size_t use_count, use_capacity;

    uint64_t debt;         /* grows outside the step, and shrinks in it */
    uint64_t search_start; /* the op at which the debt was last 0 */
    uint64_t next_search;
};

bool pattern_init(struct pattern *pattern); /* which is zeroed; false if out of memory */
void pattern_clear(struct pattern *pattern);

/* Takes the next op. True if a recording begins with it, which ends all earlier roles. */
bool pattern_advance(struct pattern *pattern, struct past_op op);

/* While recording: the latest op uses a block of this role. */
void pattern_note_use(struct pattern *pattern, uint32_t role);

/* How many ops from the latest until the role is used: 0 if that op does, NEVER if none does. */
#define NEVER UINT32_MAX
uint32_t pattern_distance(const struct pattern *pattern, uint32_t role);

/* Whether the role is used, and only by ops of one signature. */
bool pattern_has_one_user(const struct pattern *pattern, uint32_t role);

/* How many slices from the latest op's to the one `distance` ops later; PATTERN_SLICES at most. */
unsigned pattern_slices_ahead(const struct pattern *pattern, uint32_t distance);

/* Whether the program has kept to the step for so long that surprises are likely to be noise. */
static inline bool pattern_is_steady(const struct pattern *pattern)
{
    return pattern->phase == PHASE_FOLLOWING && pattern->streak >= pattern->length;
}
