/* Reasons why `mempool check` can't pass a run although no budget is broken: a pass is a claim
 * about every process of the run, over all of its time. One thread at a time for each list. */
#pragma once

#include "tools/analysis/stats.h"

enum doubt_kind {
    DOUBT_INCOMPLETE,   /* part of the run wasn't seen; --partial judges the rest */
    DOUBT_UNANSWERABLE, /* what was seen can't answer, with or without --partial */
};

struct doubt {
    enum doubt_kind kind;
    char *text; /* one line, lower case, no full stop; the list owns it */
};

typedef ARRAY_OF(struct doubt) doubt_list;

__attribute__((format(printf, 3, 4))) void doubt_add(doubt_list *doubts, enum doubt_kind kind,
                                                     const char *format, ...);

/* Adds those that hold whatever the budgets are: traces that are missing or cut short, and
 * processes that were killed or ran out of memory. */
void doubts_about_run(doubt_list *doubts, const struct run_stats *stats);

bool doubts_include(const doubt_list *doubts, enum doubt_kind kind);
void doubts_clear(doubt_list *doubts);
