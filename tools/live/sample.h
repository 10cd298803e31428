/* One answer of a running process about one GPU: checked, with its lines named and its growth
 * judged. Call from the main thread. */
#pragma once

#include "base/control/protocol.h"
#include "tools/runs/lines.h"
#include "trace/live/figures.h"

/* None is an all-clear: LIVE_LEVEL speaks only of the last `compared_ns`. The worst is last. */
enum live_growth { LIVE_LEVEL, LIVE_UNKNOWN, LIVE_ROSE, LIVE_GROWS, LIVE_GROWTHS };
extern const char *const live_growth_words[LIVE_GROWTHS];

struct sample_line {
    const struct line *line;
    char name[2 * LIVE_PATH_BYTES]; /* safe and bounded; with `what`, unique in the sample */
    char what[LIVE_NAME_BYTES];
    struct amount live;
    struct floor_parts floor;
    uint64_t built_up_bytes;
    uint64_t warm_up; /* enum warm_up */
    bool grows;
};

typedef ARRAY_OF(struct sample_line) sample_lines;

/* Starts zeroed. */
struct sample {
    struct control_figures reply;
    bool is_traced;            /* if not, only `reply`, `held_bytes` and the growth are set */
    struct live_totals totals; /* its text is terminated, but not safe to print */
    uint64_t held_bytes;
    sample_lines largest; /* of device memory in use */
    sample_lines rising;  /* of any memory; those that keep growing come first */
    enum live_growth growth;
    int64_t rise_bytes;     /* over `totals.compared_ns` */
    const char *blind_spot; /* a clause on why the growth is LIVE_UNKNOWN; else NULL */
};

/* Fills an empty `sample`. Symbols are read from the process's files only if it `is_trusted`. False
 * if the answer isn't of this version. */
bool sample_read(struct sample *sample, const struct control_figures *reply,
                 const struct control_fds *fds, bool is_trusted);
void sample_clear(struct sample *sample);

/* The shares, in the groups of `mempool top`'s columns. */
enum share_group {
    GROUP_TENSORS,
    GROUP_BLOCKS, /* the program's own, and a framework's whose contents aren't seen */
    GROUP_CACHES,
    GROUP_LIBRARIES,
    GROUP_CONTEXT,
    SHARE_GROUPS
};
extern const char *const share_group_words[SHARE_GROUPS];

uint64_t sample_group_bytes(const struct sample *sample, enum share_group group);

/* A rise of a floor as a rate; 0 while the history is too short. */
double sample_per_second(const struct sample *sample, int64_t rise_bytes);

static inline const char *sample_line_memory(const struct sample_line *line)
{
    return *line->what ? line->what : "device";
}
