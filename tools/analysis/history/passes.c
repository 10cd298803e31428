#include "tools/analysis/history/passes.h"

/* A program trains if backward passes make at least a tenth of its allocations. */
enum { TRAINING_DIVISOR = 10 };

/* Each turn between forward and backward lies within one layer's iteration, so a few iterations
 * with both passes show steps only if they come in a row. */
enum { MIN_TRAINING_STEPS_IN_A_ROW = 4, MIN_TRAINING_STEPS = 12 };

enum { MIN_REPLAYED_STEPS = 5 }; /* fewer are too few to show a leak */

void passes_count(struct pass_counts *passes, const struct step_site *sites,
                  const struct record *record)
{
    if (record->kind == RECORD_STEP) {
        bool has_both = passes->in_step[false] && passes->in_step[true];
        passes->with_both += has_both;
        passes->replayed +=
            passes->captured_backward && passes->step_has_loop_code && !passes->in_step[true];
        passes->in_a_row = has_both ? passes->in_a_row + 1 : 0;
        passes->trains_steadily |= passes->in_a_row >= MIN_TRAINING_STEPS_IN_A_ROW;
        passes->in_step[false] = passes->in_step[true] = 0;
        passes->step_has_loop_code = false;
    } else if (record->kind == RECORD_ALLOC && sites[record->site].watched) {
        const struct step_site *site = &sites[record->site];
        passes->allocs[site->backward]++;
        passes->in_step[site->backward]++;
        passes->captured_backward |= site->captured && site->backward;
        passes->step_has_loop_code |= site->of_loop;
    }
}

/* A run of very few training steps may have no repeat but that of its layers, whose activations
 * would look like a leak. Such a repeat has a forward or a backward pass, and not both. Once the
 * backward pass is in a graph no step shows it, and the loop's own code tells steps from layers. */
void passes_judge_repeat(const struct pass_counts *passes, struct steps *steps)
{
    steps->certain = passes->trains_steadily || passes->with_both >= MIN_TRAINING_STEPS;
    uint64_t replayed = passes->replayed >= MIN_REPLAYED_STEPS ? passes->replayed : 0;
    if (!steps->certain && steps->boundaries > 2 * (passes->with_both + replayed) &&
        passes->allocs[true] * TRAINING_DIVISOR >= passes->allocs[false] + passes->allocs[true])
        *steps = (struct steps){STEPS_NONE, .only_layers = true};
}
