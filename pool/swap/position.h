/* Tracks the program's position in a profiled step, for pattern.c. Under the pool's lock. */
#pragma once

#include "pool/swap/pattern.h"

enum { MATCH_OPS = 8 }; /* that must match to resynchronise; also the shortest step */

/* 0 is the latest. */
static inline const struct past_op *pattern_past(const struct pattern *pattern, uint64_t age)
{
    return &pattern->history[(pattern->op_count - 1 - age) % PATTERN_HISTORY];
}

static inline uint64_t difference(uint64_t a, uint64_t b)
{
    return a > b ? a - b : b - a;
}

/* Whether mismatches are to be expected: sizes vary, and the anchor still comes every step. */
static inline bool position_is_loose(const struct pattern *pattern)
{
    return pattern->anchored && pattern->varies &&
           pattern->op_count - pattern->anchor_op <= 2 * (uint64_t)pattern->length;
}

period_item_fn pattern_item_ago;

/* Begins PHASE_PREDICTING there. */
void position_set(struct pattern *pattern, uint32_t position);
/* Moves the position on to the latest op. False if it is lost. */
bool position_follow(struct pattern *pattern);
/* Sets the position if the latest ops are somewhere in the step. */
void position_find(struct pattern *pattern);
