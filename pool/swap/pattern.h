/* Predicts when each block is next used, from the step that the program repeats. A step is a
 * sequence of *ops*: submissions, and allocations and frees of large blocks. The pattern searches
 * the recent ops for one, or is told of one by anchor.c. It profiles the step once (durations, and
 * which blocks each op uses), and then tracks the program's position in it, also where sizes change
 * some kernels. A wrong prediction costs only time. Private to pool/swap/, under the pool's lock.
 */
#pragma once

#include "base/addr_map.h"
#include "pool/steps/period.h"

enum {
    PATTERN_HISTORY = 1 << 20, /* ops */
    PATTERN_MAX_OPS = PATTERN_HISTORY / 2,
    PATTERN_SLICES = 128, /* equal parts of the step's duration */
};

enum pattern_phase { PHASE_SEARCHING, PHASE_PROFILING, PHASE_PREDICTING };

/* A logical id is the same for the corresponding block of every step. It is the position of the op
 * that allocates the block, or FIRST_LONG_LIVED_ID or more if the block outlives steps. */
#define FIRST_LONG_LIVED_ID PATTERN_HISTORY
#define NO_LOGICAL_ID UINT32_MAX

struct step_op {
    uint64_t signature;
    uint64_t live_bytes;
    uint64_t host_ns; /* the least in three steps, since the host also waits and is interrupted */
    uint64_t device_ns;
    uint64_t span_ns; /* what it adds to the step */
    uint32_t slice;
};

/* The step's ops with one signature. */
struct signature_counts {
    uint32_t ops;
    uint32_t long_lived_ops; /* that use a long-lived block */
};

struct past_op {
    uint64_t signature, live_bytes, host_ns;
};

struct pattern {
    enum pattern_phase phase;
    uint64_t op_count, profiles;
    struct past_op *history; /* a ring, by op number */

    uint32_t length;        /* 0 if no step is known; while profiling to an anchor, an estimate */
    bool anchored;          /* the step begins where its anchor wakes */
    uint64_t anchor_op;     /* when it last did */
    uint32_t position;      /* of the latest op, unless searching */
    uint64_t streak;        /* ops since the last mismatch */
    uint64_t tracked;       /* ops since the position was last lost */
    uint64_t recent_misses; /* a bit for each of the latest ops */
    struct step_op *ops;
    struct addr_map signatures; /* of struct signature_counts, for those in the step */
    struct period_index index;
    bool varies; /* the profiled step and the one before had other sizes */
    bool timed;  /* some op has its `device_ns` */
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

/* Begins profiling with the latest op, for about `period` ops. False if out of memory. */
bool pattern_profile_to_anchor(struct pattern *pattern, uint32_t period);
/* The anchor wakes in the latest op, which is therefore the first of a step. A profile that ends
 * here is kept only if it `may_repeat`. */
void pattern_note_anchor(struct pattern *pattern, bool may_repeat);
/* The anchor is gone, so a profile that waits for it would never end. */
void pattern_drop_anchor(struct pattern *pattern);
/* Whether there is no step, or the program has left it for good. */
bool pattern_is_stale(const struct pattern *pattern);
/* Whether the step has an op with this signature anywhere. */
bool pattern_has_signature(const struct pattern *pattern, uint64_t signature);

/* While profiling: the latest op uses this block. */
void pattern_note_use(struct pattern *pattern, uint32_t logical_id);
/* Call when profiling has ended. Uses of FIRST_LONG_LIVED_ID + i become uses of `renamed[i]`,
 * unless that is NULL. */
void pattern_index_uses(struct pattern *pattern, const uint32_t *renamed);

/* Kernel parameters have padding and unused fields, where stale addresses turn up. Whether the
 * step's ops with this signature so seldom use a long-lived block that this is the likely cause. */
bool pattern_seldom_uses_long_lived(const struct pattern *pattern, uint64_t signature);
/* Forgets the uses of this long-lived block by such ops, unless it has no others. */
void pattern_drop_stale_uses(struct pattern *pattern, uint32_t logical_id);

/* Ops from the latest one to the block's next use: 0 if that op uses it, NEVER if none does. */
#define NEVER UINT32_MAX
uint32_t pattern_next_use(const struct pattern *pattern, uint32_t logical_id);

/* The same back to its last use before the latest op. It must have one in the step. */
uint32_t pattern_last_use(const struct pattern *pattern, uint32_t logical_id);

/* The latest op uses this long-lived block, which may correct the position. */
void pattern_align_to_use(struct pattern *pattern, uint32_t logical_id);

/* Whether the block is used, and only by ops of one signature. */
bool pattern_has_one_user(const struct pattern *pattern, uint32_t logical_id);

/* How many slices from the latest op's to the one `ops_ahead` later; PATTERN_SLICES at most. */
unsigned pattern_slices_ahead(const struct pattern *pattern, uint32_t ops_ahead);

/* Whether a whole step has matched, so that an unpredicted reference is probably noise. */
static inline bool pattern_is_steady(const struct pattern *pattern)
{
    return pattern->phase == PHASE_PREDICTING && pattern->streak >= pattern->length;
}

static inline bool periods_are_close(uint64_t ops, uint64_t expected_ops)
{
    return 4 * ops >= 3 * expected_ops && 4 * ops <= 5 * expected_ops;
}
