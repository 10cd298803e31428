/* What `mempool check` found, as text or JSON on stdout. `top` caps the rows of each table. */
#pragma once

#include "tools/analysis/compare/budgets.h"

/* Broken budgets first; then what was left unjudged, and which run this was. */
void print_check(const struct check *check, uint64_t top);
void print_check_json(const struct check *check, bool passed, uint64_t top);

/* On stderr: why the run can't be judged, and which run it is. */
void log_doubts(const struct check *check);
