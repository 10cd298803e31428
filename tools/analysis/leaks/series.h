/* What each call stack leaves behind, gathered in one replay of a history. Memory follows stacks
 * and live blocks, not events. One thread at a time. */
#pragma once

#include <math.h>

#include "tools/analysis/leaks/activity.h"
#include "tools/analysis/leaks/backdrop.h"
#include "tools/analysis/leaks/clock.h"
#include "tools/analysis/leaks/range.h"
#include "tools/analysis/leaks/teeth.h"

enum growth_kind {
    GROWTH_IN_USE,          /* tensors, and blocks that tensors aren't carved from */
    GROWTH_FRAMEWORK_CACHE, /* PyTorch's segments */
    GROWTH_DRIVER,          /* contexts, streams, graphs, modules, local memory */
    GROWTH_UNEXPLAINED,     /* what NVML reports beyond all the rest */
    GROWTH_DRIVER_POOLS,    /* what the driver reserves for cuMemAllocAsync and for graphs */
    GROWTH_KINDS
};

static inline bool growth_is_cache(enum growth_kind kind)
{
    return kind == GROWTH_FRAMEWORK_CACHE || kind == GROWTH_DRIVER_POOLS;
}

/* Views of a stack's memory, each a rising staircase of gains. The first is the most exact, if the
 * trace has every event. The floor at a tick is the least that the stack has from then on. */
enum view {
    VIEW_SURVIVORS,   /* the blocks that outlive the stack's last allocation, oldest first */
    VIEW_COUNT_FLOOR, /* shows a growing backlog too, and works on summaries */
    VIEW_BYTE_FLOOR,  /* shows a buffer that is regrown, and memory that has no blocks */
    VIEW_CEILING,     /* the most bytes so far, whether or not they stayed */
    VIEW_LARGEST,     /* the largest block so far, which shows beside others that come and go */
    VIEWS
};

static inline uint64_t view_height(struct amount amount, enum view view)
{
    return view >= VIEW_BYTE_FLOOR ? amount.bytes : amount.count;
}

/* Blocks that pile up over steps and are then freed at once. */
struct sawtooth {
    uint64_t bursts, most_bytes;
    double bytes, steps, ns; /* piled up before all bursts together, and in how long */
};

/* One stack's memory of one kind in one account; or the total of all such stacks. */
struct series {
    const struct site *site; /* its largest */
    enum growth_kind kind;
    bool is_total;
    uint32_t total; /* if not, the index of its total */
    struct staircase views[VIEWS];
    struct sawtooth sawtooth;
    struct teeth teeth;
    struct range range;
    struct backdrop backdrop;
    double first_tick, last_tick; /* of its allocations */
    double committed_tick;        /* of the last free that an allocation followed */
    double oldest_tick;           /* of the blocks live at the end; rough after summaries */
    struct amount live;           /* at the end */
    struct amount kept;           /* at its last allocation, so before any shutdown */
    uint64_t allocs;
    double mean_stay;     /* in ticks, of the blocks freed before its last allocation */
    double lasting_bytes; /* the mean size of the middle half of its old survivors, by age; or 0 */

    /* Private. */
    uint64_t stays;
    uint64_t largest_bytes;   /* of its blocks */
    double blocks_at_ceiling; /* its ceiling as summaries began, over its largest block then */
    double last_stay; /* the longest of `freed`, of those that stayed about as long as others had */
    double total_stay, kept_tick, changed_tick, freeing_tick;
    struct amount last_high[VIEWS];
    ARRAY_OF(struct gain) freed; /* since its last allocation: each block's first tick and size */
};

struct series_set {
    const struct trace *trace;
    struct run_clock clock;
    ARRAY_OF(struct series) all; /* a total comes before its stacks */
    activities activities;
    double longest_rising_gap; /* in ticks: the longest gap between summaries over which a stack
                                   rose */
};

struct series_set series_gather(const struct trace *trace, struct history *history);
void series_clear(struct series_set *set);

/* Summaries show how long blocks stay only by how long their number stays up. */
static inline double series_longest_stay(const struct series *series)
{
    return fmax(series->views[VIEW_SURVIVORS].longest_stay,
                series->views[VIEW_COUNT_FLOOR].longest_stay);
}

static inline bool series_frees_nearly_all(const struct series *series)
{
    return !series->is_total && series->allocs > 10 * series->kept.count;
}

/* Whether a stack gains too seldom to be judged alone, and never gives a gain back. A total's
 * VIEW_SURVIVORS has the gains of all such stacks. */
static inline bool series_is_sparse(const struct series *series)
{
    const struct staircase *floor = &series->views[VIEW_BYTE_FLOOR];
    return !series->is_total && floor->gains.count && floor->gains.count < 10 &&
           !floor->deepest_fall;
}
