/* Runs an analysis of one process's history over a whole run, and shows the results: as JSON all
 * of them, as text the worst in full and the next few in a table. */
#pragma once

#include "tools/analysis/history/history.h"
#include "tools/output/json.h"

struct process_analysis {
    size_t result_size;
    void (*find)(struct reading *reading, struct history *history, void *result);
    void (*clear)(void *result);
    void (*print)(const void *result, uint64_t top);
    json_t *(*json)(const void *result, uint64_t top);
    /* How bad the finding is, for ranking processes; 0 if there is none. */
    double (*weight)(const void *result);
    char *(*brief)(const void *result); /* a few words on one that has weight, to be freed */
    bool shows_process_peak;            /* after the text, where that peak is notable */
    bool shows_holders;                 /* if the trace has a search for them */
};

/* Returns an exit_status. */
int present_each_process(const struct invocation *invocation,
                         const struct process_analysis *analysis);
