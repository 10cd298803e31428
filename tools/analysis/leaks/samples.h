/* Each line's live bytes at comparable moments of a trace, in memory that doesn't grow with its
 * length. The moments are ticks; a sample is the lowest value over a run of ticks. */
#pragma once

#include "tools/analysis/history/by_line.h"
#include "tools/analysis/leaks/trend.h"

enum tick_source {
    TICKS_NONE,      /* the trace is too short to tell */
    TICKS_STEPS,     /* each boundary */
    TICKS_TIME,      /* evenly among the allocations, for a program without steps */
    TICKS_SUMMARIES, /* each summary, where most of the trace is in summary */
};

struct row_samples {
    uint64_t bytes[MAX_SAMPLES];
    struct amount first, last; /* at those ticks */
    uint64_t event_high_bytes; /* the most it had outside summaries, and before a sequel */
    struct bursts bursts;
    bool changed; /* since the last tick */
};

struct samples {
    enum tick_source source;
    bool is_sequel;
    bool ticks_are_certain_steps;
    size_t count;
    uint64_t ticks;
    /* Where each sample starts. */
    double at_ns[MAX_SAMPLES], at_step[MAX_SAMPLES], at_tick[MAX_SAMPLES];
    bool steps_known; /* `at_step` is counted, or for summaries without marks, estimated */
    struct row_samples *rows;
    /* By site: its bytes at the last tick, if its blocks grew in number over the later half. */
    uint64_t *grown_bytes;
};

/* Of the trace, or of its sequel: what follows the last whole step, if that is more than a ragged
 * end. It may be an evaluation, or the summaries of a trace that reached its limit late. */
struct samples *samples_take(struct by_line *by_line, struct history *history,
                             const struct trace *trace, bool is_sequel);
void samples_free(struct samples *samples);
