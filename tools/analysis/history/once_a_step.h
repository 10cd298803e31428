/* What the allocations that come once a step say of a repeat. Private to history.c.
 * Each function may replay the history. One thread at a time. */
#pragma once

#include "tools/analysis/history/history.h"
#include "tools/analysis/history/step_sites.h"

/* The steps that the repeat misses because they warm a CUDA graph up or capture it. */
uint64_t steps_before_replays(struct history *history, const struct step_site *sites,
                              uint32_t site_count);

/* Whether the steps have no inner loop, and some site has a temporary of one size in most of the
 * first ones, and never twice. */
bool steps_have_own_temporary(struct history *history, const struct step_site *sites);
