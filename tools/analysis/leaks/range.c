#include "tools/analysis/leaks/range.h"

#include <math.h>

void range_follow(struct range *range, struct amount kept, struct amount was, struct amount is,
                  double tick)
{
    size_t count = range->highs.gains.count;
    uint64_t high = count ? range->highs.gains.items[count - 1].total.count : 0;
    uint64_t low = min_u64(was.count, is.count);
    bool fell = low < kept.count;
    if (fell) {
        range->last_low = low;
        range->width = max_u64(range->width, minus_or_zero(high, low));
        range->longest_rise = fmax(range->longest_rise, tick - range->rise_tick);
    }
    if (fell || range->rise_tick <= 0)
        range->rise_tick = tick;
    struct amount seen = range->of_lows ? was : is;
    if (seen.count > high && (fell || !range->of_lows))
        staircase_add(&range->highs, (struct gain){tick, seen});
}
