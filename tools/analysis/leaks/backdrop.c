#include "tools/analysis/leaks/backdrop.h"

#include "base/units.h"

enum { MIN_SAMPLES = 5 }; /* a quarter; all lie below as many others by chance once in 252 */

void backdrop_follow(struct backdrop *backdrop, uint64_t allocs, uint64_t account_bytes)
{
    if (backdrop->seen >= allocs)
        return;
    uint64_t quarter = backdrop->seen++ * QUARTERS / allocs;
    uint64_t *least = &backdrop->least_bytes[quarter];
    *least = *least ? min_u64(*least, account_bytes) : account_bytes;
    if (quarter == QUARTERS - 1)
        backdrop->most_late_bytes = max_u64(backdrop->most_late_bytes, account_bytes);
}

bool backdrop_falls(const struct backdrop *backdrop, uint64_t allocs, uint64_t gained_bytes)
{
    const uint64_t *least = backdrop->least_bytes;
    if (allocs < (uint64_t)MIN_SAMPLES * QUARTERS || backdrop->seen < allocs ||
        backdrop->most_late_bytes >= least[0])
        return false;
    /* One large release in mid-loop is no steady fall. */
    uint64_t fall = least[0] - least[QUARTERS - 1];
    for (int i = 1; i < QUARTERS; i++)
        if (minus_or_zero(least[i - 1], least[i]) < fall / 8)
            return false;
    return fall >= gained_bytes / 2;
}
