/* A run's processes side by side: the outlier of each role, the GPUs that several share, and the
 * contexts left on another's GPU. The results point into the stats. */
#pragma once

#include "tools/analysis/stats.h"

/* One process's memory of one kind. */
struct user {
    const struct process_stats *process;
    const struct account_stats *account;
};

typedef ARRAY_OF(struct user) user_list;

struct line_difference {
    const struct line *line;
    uint64_t outlier_bytes, typical_bytes; /* each at its own peak */
};

struct role_group {
    const char *role; /* "" if the launcher gave none */
    size_t process_count;
    /* Each rank's main account, lowest peak first. Where some use a device, only those. */
    user_list members;
    const struct user *typical;                   /* the median; NULL if there are no members */
    const struct user *outlier;                   /* the furthest from it; NULL if all are close */
    ARRAY_OF(struct line_difference) differences; /* largest first */
};

struct shared_gpu {
    user_list users;
    uint64_t peak_bytes; /* of their footprints' sum, on the run's clock */
};

struct stray_context {
    struct user stray;
    const struct process_stats *resident; /* whose main GPU it is */
};

struct ranks {
    ARRAY_OF(struct role_group) groups;
    ARRAY_OF(struct shared_gpu) shared_gpus; /* fullest first */
    ARRAY_OF(struct stray_context) strays;
    user_list by_peak; /* every process's main account: devices first, then highest first */
    const struct process_stats *first_to_fail; /* of those that ran out of memory; or NULL */
};

struct ranks ranks_compare(const struct run_stats *stats);
void ranks_clear(struct ranks *ranks);

/* The one to show in full: the first to run out of memory, or else the highest. Never NULL. */
const struct process_stats *ranks_focus(const struct ranks *ranks, const struct run_stats *stats);

/* A run's ranks compared, for a command whose own analysis asks something else. Starts zeroed. */
struct compared_run {
    struct run_stats stats;
    struct ranks ranks;
};

/* As run_analyse, and compares the ranks in the same pass. Clear the result either way. */
bool ranks_compare_beside(struct compared_run *compared, const struct run *run,
                          analysis_fn *analyse, void *context);
void compared_run_clear(struct compared_run *compared);
