#include "tools/analysis/leaks/blind_spots.h"

#include <math.h>

#include "tools/import/import.h"
#include "trace/ledger/unseen_arrays.h"

/* For an all-clear, of a run in steps, and of any other. */
enum { MIN_RUN_STEPS = 5, MIN_FREES = 8 };

const struct blind_spot_text blind_spot_texts[BLIND_SPOTS] = {
    [BLIND_ONLY_BLOCKS] =
        {"only_blocks",
         "it shows only the blocks of a framework's cache, not the arrays in them; "
         "turn that cache off if you can (JAX: XLA_PYTHON_CLIENT_ALLOCATOR=platform; CuPy: "
         "cupy.cuda.set_allocator(None); PyTorch: PYTORCH_NO_CUDA_MEMORY_CACHING=1)"},
    [BLIND_MISSED_ARRAYS] = {"missed_arrays", "it made arrays that its trace lacks"},
    [BLIND_TOO_SHORT] = {"too_short", "it is too short: growth shows over five steps or more"},
    [BLIND_LONG_GAP] = {"long_gap", "it grew while over a quarter of the run went unrecorded; "
                                    "raise --trace-limit, or pause recording for less"},
    [BLIND_NOT_WHOLE] = {"not_whole",
                         "it was killed or is still running, or its trace lacks lines"},
    [BLIND_SNAPSHOT] = {"snapshot", "a snapshot has only PyTorch's allocator, where no steady "
                                    "growth was found; `mempool run` sees the rest"},
};

/* A program that allocates only as it starts shows enough by running on for a while. */
static bool is_too_short(const struct series_set *set)
{
    const struct run_clock *clock = &set->clock;
    double busy_ns = 0;
    FOR_EACH (series, &set->all)
        if (series->is_total && series->kind == GROWTH_IN_USE)
            busy_ns = fmax(busy_ns, clock_at(clock, series->last_tick).t_ns);
    if (clock->steps->only_layers || clock->steps->only_building)
        return true;
    if (clock->steps->certain ||
        2 * clock->steps->mean_ticks * (double)clock->steps->count > clock->now.tick)
        /* Each step has a mark, but a repeat shows only the boundaries between steps. */
        return clock->now.steps + (clock->steps->source != STEPS_MARKED) < MIN_RUN_STEPS;
    return clock->now.frees < MIN_FREES &&
           (double)set->trace->ledger->t_ns - busy_ns < fmax(NS_PER_S, busy_ns);
}

void blind_spots_find(const struct series_set *set, bool spots[BLIND_SPOTS])
{
    const struct ledger *ledger = set->trace->ledger;
    spots[BLIND_TOO_SHORT] = is_too_short(set);
    spots[BLIND_LONG_GAP] =
        set->trace->gap_count && 4 * set->longest_rising_gap > set->clock.now.tick;
    spots[BLIND_SNAPSHOT] = trace_is_snapshot(set->trace);
    spots[BLIND_NOT_WHOLE] =
        (!set->trace->ended && !spots[BLIND_SNAPSHOT]) || set->trace->torn || ledger->unmatched;
    unsigned unseen = unseen_arrays(ledger, &set->trace->catalog);
    spots[BLIND_MISSED_ARRAYS] = unseen & UNSEEN_SOME;
    spots[BLIND_ONLY_BLOCKS] = unseen & UNSEEN_ALL;
}
