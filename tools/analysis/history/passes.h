/* Judges a repeat by a model's passes: whether it is the training steps or only the layers.
 * Private to history.c. One thread at a time. */
#pragma once

#include "tools/analysis/history/history.h"
#include "tools/analysis/history/step_sites.h"

/* Forward and backward allocations, in repeats that may be steps or only layers. Starts zeroed. */
struct pass_counts {
    uint64_t allocs[2], in_step[2];         /* forward, then backward */
    uint64_t with_both, in_a_row, replayed; /* steps */
    bool trains_steadily, captured_backward, step_has_loop_code;
};

/* For each record of a replay. */
void passes_count(struct pass_counts *passes, const struct step_site *sites,
                  const struct record *record);

/* Sets `certain`, or takes the steps away if they are layers. */
void passes_judge_repeat(const struct pass_counts *passes, struct steps *steps);
