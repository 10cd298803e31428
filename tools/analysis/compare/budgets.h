/* Holds a run to budgets, and finds the lines to blame. Each budget is for one kind of memory, and
 * must hold for every device of every process. */
#pragma once

#include "tools/analysis/compare/profile.h"
#include "tools/analysis/leaks/leaks.h"

enum budget_kind { BUDGET_PEAK, BUDGET_HELD, BUDGET_GROWTH, BUDGET_RISE, BUDGET_KINDS };

#define NO_BUDGET UINT64_MAX
enum { MEMORY_AUTO = MEMORY_KINDS }; /* device memory if the run has any, else host memory */

struct budgets {
    uint64_t bytes[BUDGET_KINDS]; /* or NO_BUDGET */
    double rise_share;            /* of the baseline's peak, allowed beyond bytes[BUDGET_RISE] */
    const struct run *baseline;   /* for BUDGET_RISE */
    int memory;                   /* enum memory_kind, or MEMORY_AUTO */
};

/* For the worst device and process. */
struct verdict {
    enum budget_kind kind;
    uint64_t budget_bytes, found_bytes;
    struct place place;
    const struct process *process;
    line_amounts blamed; /* by their part in `found_bytes` */
};

typedef ARRAY_OF(struct verdict) verdicts;

static inline bool is_broken(const struct verdict *verdict)
{
    return verdict->found_bytes > verdict->budget_bytes;
}

/* A verdict for each budget that is set. False, after one line on stderr, if a trace can't be read
 * or, with no budget broken, can't answer: a check never passes for want of evidence. Fills
 * `profile`, which starts empty; clear it and the verdicts either way. */
bool budgets_check(const struct budgets *budgets, const struct run *run, struct profile *profile,
                   verdicts *verdicts);
void verdicts_clear(verdicts *verdicts);
