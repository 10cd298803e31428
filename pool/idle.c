/* Which cached memory has gone unused for MEMPOOL_IDLE. The cache knows each block's age. An arena
 * merges its free ranges, so it goes by how much was live at most during that time. */
#include "pool/policy.h"

/* What a busy arena keeps over its recent peak, or it would unmap and map again all the time. */
enum { KEPT_SHARE = 8 };
#define KEPT_BYTES (32 * MIB)

static void advance_window(struct pool_budget *budget, uint64_t idle_ns, uint64_t now_ns)
{
    struct pool_period *periods = budget->periods;
    if (now_ns - budget->period_start_ns < idle_ns / POOL_PERIODS)
        return;
    for (unsigned i = POOL_PERIODS; i > 0; i--)
        periods[i] = periods[i - 1];
    periods[0] = (struct pool_period){.first_live_bytes = budget->live_bytes};
    budget->period_start_ns = now_ns;
}

uint64_t pool_idle_bytes(struct pool *pool, uint64_t now_ns)
{
    if (pool->options.idle_ns == OPTION_UNLIMITED)
        return 0;
    if (pool->policy->expired_bytes)
        return pool->policy->expired_bytes(pool, now_ns);

    struct pool_budget *budget = pool->budget;
    advance_window(budget, pool->options.idle_ns, now_ns);
    uint64_t peak_bytes = 0;
    bool busy = false;
    for (unsigned i = 0; i <= POOL_PERIODS; i++) {
        const struct pool_period *period = &budget->periods[i];
        peak_bytes = max_u64(peak_bytes, max_u64(period->first_live_bytes, period->peak_bytes));
        busy |= period->peak_bytes > 0;
    }
    if (!pool->policy->shrink && (busy || peak_bytes > budget->live_bytes))
        return 0; /* it can only release everything */
    uint64_t kept_bytes = peak_bytes + (busy ? peak_bytes / KEPT_SHARE + KEPT_BYTES : 0);
    return minus_or_zero(budget->live_bytes + budget->cached_bytes, kept_bytes);
}

uint64_t pool_shrink(struct pool *pool, uint64_t goal_bytes)
{
    return pool->policy->shrink ? pool->policy->shrink(pool, goal_bytes) : pool_trim(pool);
}

bool pool_shrink_waits(const struct pool *pool)
{
    return !pool->policy->shrinks_by_unmapping;
}
