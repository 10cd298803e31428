#include "tools/analysis/leaks/blind_spots.h"

#include <math.h>

#include "tools/import/import.h"
#include "trace/oom/breakdown.h"

enum {
    MIN_BOUNDARIES = 4,
    MIN_FREES = 8
}; /* for an all-clear, of a run in steps, and of any other */

const struct blind_spot_text blind_spot_texts[BLIND_SPOTS] = {
    [BLIND_ONLY_BLOCKS] =
        {"only_blocks",
         "it shows only the blocks of a framework's cache, not the arrays in them; "
         "turn that cache off if you can (JAX: XLA_PYTHON_CLIENT_ALLOCATOR=platform; CuPy: "
         "cupy.cuda.set_allocator(None); PyTorch: PYTORCH_NO_CUDA_MEMORY_CACHING=1)"},
    [BLIND_MISSED_ARRAYS] = {"missed_arrays", "it made arrays that its trace lacks"},
    [BLIND_TOO_SHORT] = {"too_short", "it is too short: growth shows over five steps or more"},
    [BLIND_LONG_GAP] = {"long_gap", "it grew while over a quarter of the run went unrecorded"},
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
        return clock->now.steps < MIN_BOUNDARIES;
    return clock->now.frees < MIN_FREES &&
           (double)set->trace->ledger->t_ns - busy_ns < fmax(NS_PER_S, busy_ns);
}

/* Beside another framework's arrays, PyTorch's segments pass for cache even if its hook is missing.
 */
static bool lacks_torch_tensors(const struct ledger *ledger)
{
    bool has_segments = false;
    FOR_EACH_SITE (site, ledger) {
        if (site->owner != OWNER_TORCH || ledger->accounts[site->account]->memory != MEMORY_DEVICE)
            continue;
        if (site->level == LEVEL_TENSOR)
            return false;
        has_segments |= site->flags & FLAG_FRAMEWORK && site->via != VIA_POOL;
    }
    return has_segments;
}

static bool has_arrays(const struct ledger *ledger)
{
    FOR_EACH_SITE (site, ledger)
        if (site->flags & FLAG_SEGMENT)
            return true;
    return false;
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
    spots[BLIND_MISSED_ARRAYS] =
        catalog_find_named(&set->trace->catalog, TABLE_NOTICE, NOTICE_MISSED_ARRAYS) != NULL;
    spots[BLIND_ONLY_BLOCKS] = has_arrays(ledger) && lacks_torch_tensors(ledger);
    for (uint32_t i = 0; i < ledger->account_count; i++)
        spots[BLIND_ONLY_BLOCKS] |=
            ledger->accounts[i]->memory == MEMORY_DEVICE &&
            breakdown_at_peak(ledger, ledger->accounts[i], LEVEL_LIVE).opaque_bytes;
}
