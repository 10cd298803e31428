/* The budget of `mempool check --growth`, from each process's leak analysis. */
#pragma once

#include "tools/analysis/compare/budgets.h"
#include "tools/analysis/leaks/leaks.h"

/* Puts into `result` the fastest growth in its `judged` kinds of memory, and adds a doubt for each
 * process whose growth can't be told. `leaks` has an entry for each process of `stats`. False if
 * `result` says nothing; there is then a DOUBT_UNANSWERABLE. */
bool growth_budget_judge(struct budget_result *result, const struct run_stats *stats,
                         const struct leaks *leaks, doubt_list *doubts);
