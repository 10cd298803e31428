/* Compares a run with the budgets of `mempool check`, and finds the lines to blame. A budget must
 * hold for every device of every process. Call from one thread. */
#pragma once

#include "tools/analysis/compare/doubts.h"
#include "tools/analysis/compare/profile.h"

enum budget_kind {
    BUDGET_PEAK,
    BUDGET_HELD,
    BUDGET_PROCESS,
    BUDGET_GROWTH,
    BUDGET_RISE,
    BUDGET_KINDS
};

#define NO_BUDGET UINT64_MAX

/* Growth is checked in every kind of memory. The other budgets are for device and managed memory;
 * in a run with neither, for host and pinned memory. */
enum { MEMORY_AUTO = MEMORY_KINDS };

struct budgets {
    uint64_t bytes[BUDGET_KINDS]; /* or NO_BUDGET */
    double rise_share;            /* of the baseline's peak, allowed beyond bytes[BUDGET_RISE] */
    const struct run *baseline;   /* for BUDGET_RISE */
    int memory;                   /* enum memory_kind, or MEMORY_AUTO */
};

/* One budget, in the place and process where it fares worst. */
struct budget_result {
    enum budget_kind kind;
    memory_set judged; /* the kinds of memory that it was applied to; all are in use */
    uint64_t budget_bytes, found_bytes;
    struct place place;
    const struct process *process;
    line_amounts blamed; /* by their part in `found_bytes` */
    bool per_minute;     /* of growth that has no steps, against a budget of 0 */
};

static inline bool is_broken(const struct budget_result *result)
{
    return result->found_bytes > result->budget_bytes;
}

struct check {
    ARRAY_OF(struct budget_result) results; /* of the budgets that could be answered */
    doubt_list doubts;
    memory_set used; /* the kinds of memory that the run has */
    struct profile profile;
};

/* Reads the run and fills `check`. False, after one line on stderr, if a trace can't be read. Clear
 * `check` either way. */
bool budgets_check(struct check *check, const struct budgets *budgets, const struct run *run);
void check_clear(struct check *check);
