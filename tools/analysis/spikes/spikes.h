/* Finds the lines whose short-lived blocks raise each step's peak (its "high"), and what it would
 * be without them. That takes a replay with those blocks left out, since removing one peak may only
 * uncover the next. One thread at a time. */
#pragma once

#include "tools/analysis/history/by_line.h"
#include "tools/analysis/mechanisms.h"

/* The most memory in use, at the account's main level. */
struct high {
    uint64_t step_bytes; /* within whole steps; without any, the same as `run_bytes` */
    uint64_t run_bytes;  /* anywhere in the trace's events, warm-up included */
};

struct spike {
    const struct line *line;
    uint64_t at_high_bytes;    /* short-lived, at a step's high: the mean over whole steps */
    struct high without;       /* this line's short-lived blocks */
    struct high without_above; /* those, and those of the lines ranked above it */
    uint32_t stack;            /* the one that has freed most bytes */
    line_list frames;          /* of that; empty unless spikes_name_stacks was called */
};

/* A function is ranked too, since removing one of its lines' peaks uncovers that of another. */
struct function_spike {
    const struct line *line; /* its highest-ranked */
    uint64_t line_count;     /* with short-lived blocks */
    struct high without;
};

/* Whether it is more than one line, and less than the whole script. */
bool is_multiline_function(const struct function_spike *function);

struct account_spikes {
    struct place place;
    uint64_t peak_bytes; /* above high.run_bytes if the peak came in a summary stretch */
    struct high high;
    struct high floor;                         /* without any short-lived block */
    ARRAY_OF(struct spike) lines;              /* the largest fall first; MAX_SPIKES at most */
    ARRAY_OF(struct function_spike) functions; /* of those lines, the largest fall first */
    /* Whether the top function would lower the peak more than the top line, which lies in another
     * function. Its lines mask each other's peaks, and are then listed first. */
    bool led_by_function;
};

enum { MAX_SPIKES = 32 };

static inline uint64_t step_fall(const struct account_spikes *account, struct high without)
{
    return account->high.step_bytes - without.step_bytes;
}

/* Of the first line, or of its function if that leads. There must be a line. */
static inline uint64_t leading_fall(const struct account_spikes *account)
{
    return step_fall(account, account->led_by_function ? account->functions.items->without
                                                       : account->lines.items->without);
}

struct spikes {
    struct outline outline;
    uint64_t short_age; /* a block is short-lived if freed within this many allocations */
    ARRAY_OF(struct account_spikes) accounts; /* devices first; those that were ever in use */
    mechanism_findings mechanisms;            /* that are in a peak only for a while */
};

/* For a trace that has been read to its end. The result outlives the reading. */
struct spikes spikes_find(struct reading *reading, struct history *history);
void spikes_name_stacks(struct spikes *spikes, struct reading *reading);
void spikes_clear(struct spikes *spikes);
