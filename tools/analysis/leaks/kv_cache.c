#include "tools/analysis/leaks/kv_cache.h"

#include "trace/ledger/phase.h"

/* Whether a third of its gains or more are multiples of the smallest, as of one token's bytes. */
static bool grows_by_tokens(const struct staircase *floor)
{
    const struct gain *first = floor->gains.items, *last = first + floor->gains.count - 1;
    uint64_t token = UINT64_MAX, multiples = 0;
    for (const struct gain *gain = first; gain < last; gain++)
        token = min_u64(token, gain[1].total.bytes - gain->total.bytes);
    for (const struct gain *gain = first; gain < last; gain++)
        multiples += (gain[1].total.bytes - gain->total.bytes) % token == 0;
    return 3 * multiples >= floor->gains.count;
}

bool may_be_kv_cache(const struct series_set *set, const struct series *series,
                     const struct trend *trend)
{
    const struct catalog *catalog = &set->trace->catalog;
    return trend->view == VIEW_BYTE_FLOOR && series->kind == GROWTH_IN_USE &&
           trend->live.count > 1 && !set->clock.steps->certain &&
           catalog_stack(catalog, series->site->stack)->python &&
           (site_phase(catalog, series->site) == PHASE_FORWARD ||
            grows_by_tokens(&series->views[VIEW_BYTE_FLOOR]));
}
