/* Replays a CSV file or a run's traces under several pool settings, and recommends one. */
#pragma once

#include "tools/replay/simulate.h"
#include "tools/replay/source.h"

enum { MAX_POLICIES = 8 };

struct candidate {
    const char *name;
    const char *setting; /* what to put in the environment for it */
    struct options options;
    struct outcome outcome;
};

struct comparison {
    struct candidate candidates[MAX_POLICIES];
    size_t count;
    bool tensors; /* replay a framework's tensors in place of its blocks */

    /* Of the traces. */
    bool has_tensors;
    uint64_t gap_count; /* stretches in summary, which can't be replayed */
    uint64_t recorded_held_bytes;
};

/* Sets up the one policy that `options` name, or else every policy with the rest of them. */
struct comparison comparison_of(const struct options *options, bool every_policy);

/* Fills in the outcomes. False after one line on stderr. */
bool compare(struct comparison *comparison, const struct replay_source *source);

enum reason {
    REASON_NONE_BETTER,
    REASON_FITS,
    REASON_LESS_MEMORY, /* by `gain` bytes */
    REASON_FEWER_CALLS, /* by `gain` calls */
};

struct advice {
    const char *setting; /* NULL if no pool finished */
    enum reason reason;
    uint64_t gain;
};

/* For a comparison of every policy. The default wins unless another is clearly better. */
struct advice recommend(const struct comparison *comparison);
