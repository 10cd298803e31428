/* Memory that is always freed again, but is more each time, as when a whole history is copied to
 * the device in every step. Nothing stays, so trend.h sees nothing, yet the job will run out of
 * memory. Inputs that are sorted by length look the same, so the answer is "can't tell". Keeps no
 * state. */
#pragma once

#include "tools/analysis/leaks/trend.h"

/* VERDICT_UNKNOWN if `series` still sets new highs at a steady rate when `stack` stops allocating.
 * `series` is the stack itself, or its total, since summaries have the highs of that alone. */
struct trend ceiling_trend(const struct series_set *set, const struct series *series,
                           const struct series *stack);
