/* A run's summary for `diff` and `check`: its allocations and peaks for each device and kind of
 * memory, and for each line. Over several processes, counts add up and peaks are the largest. */
#pragma once

#include <pthread.h>

#include "tools/analysis/history/by_line.h"
#include "tools/analysis/ranks.h"

struct line_profile {
    const struct line *line;
    struct tally tally;
    uint64_t at_peak_bytes; /* in the process with the highest peak */
};

struct place_profile {
    struct place place;
    struct tally tallies[BLOCK_LEVELS];
    uint64_t peak_bytes[LEVELS]; /* LEVEL_USED stands for each process's main level */
    const struct process *highest, *holds_most; /* that reached the used and the held peak */
    line_amounts at_peak, at_held_peak;         /* what was in use then, ranked */
    struct account_categories categories;       /* of `highest` */
    const struct process *largest;              /* that reached the process peak */
    struct process_peak process_peak;
    ARRAY_OF(struct line_profile) lines; /* those of the main level, in no order */

    struct addr_map line_index; /* private */
};

struct profile {
    ARRAY_OF(struct place_profile) places; /* devices first */
    struct compared_run compared;
    pthread_mutex_t lock;
};

#define EMPTY_PROFILE ((struct profile){.lock = PTHREAD_MUTEX_INITIALIZER})

/* Reads the run, and in the same pass runs `other` unless it is NULL. False after one line on
 * stderr; clear the profile either way. */
bool profile_read(struct profile *profile, const struct run *run, analysis_fn *other,
                  void *context);
void profile_clear(struct profile *profile);

typedef unsigned memory_set; /* a bit for each enum memory_kind */
#define MEMORY_BIT(memory) (1U << (memory))

/* The place with the highest peak at `level` among those kinds of memory; NULL if there is none. */
const struct place_profile *profile_highest(const struct profile *profile, memory_set memories,
                                            enum level level);
