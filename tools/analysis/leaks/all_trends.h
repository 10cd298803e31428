/* The trend of every series, with each growth counted once: at its stacks where they show it, else
 * at their total. Keeps no state. */
#pragma once

#include "tools/analysis/leaks/trend.h"

/* By series. The caller frees them. */
struct trend *all_trends(const struct series_set *set);
