/* Rises that summaries show too coarsely for trend.h to find a rate in them. Keeps no state. */
#pragma once

#include "tools/analysis/leaks/trend.h"

/* VERDICT_UNKNOWN if there is such a rise, and otherwise VERDICT_NONE. */
struct trend rise_in_summaries(const struct series_set *set, const struct series *series);
