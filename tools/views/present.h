/* The steps shared by the commands that show a run's stats: choose, read, compare, show, clear. */
#pragma once

#include "tools/analysis/ranks.h"

/* Both return an exit_status. */
typedef int show_stats_fn(const struct run_stats *stats, const struct ranks *ranks,
                          const struct invocation *invocation);
/* With `at_ns`, the stats are those of stats_compute_at. */
int present_stats(const struct invocation *invocation, uint64_t stack_count, const uint64_t *at_ns,
                  show_stats_fn *show);
