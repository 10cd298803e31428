#include "tools/analysis/leaks/staircase.h"

enum { MAX_GAINS = 2048 }; /* then the closest are merged, which leaves half or fewer */

void staircase_add(struct staircase *stairs, struct gain gain)
{
    *ARRAY_PUSH(&stairs->gains) = gain;
    if (stairs->gains.count < MAX_GAINS)
        return;
    struct gain *gains = stairs->gains.items;
    double width = (gain.tick - gains->tick) * 4 / MAX_GAINS;
    size_t kept = 1;
    for (size_t i = 1; i < MAX_GAINS; i++)
        if (i + 1 == MAX_GAINS || gains[i + 1].tick - gains[kept - 1].tick > width)
            gains[kept++] = gains[i];
    stairs->gains.count = kept;
}
