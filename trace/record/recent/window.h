/* The latest events of a trace that is past its limit, in memory.
 *
 * They are kept in a few segments, of which the oldest is reused. Each begins with a copy of the
 * ledger, from which events can resume, and knows which bytes of the trace summarise its time. The
 * segments that led up to the last failure stay too.
 *
 * Only the writer thread calls. Any thread may read an excerpt until it is released. */
#pragma once

#include "base/macros.h"
#include "trace/format/format.h"

enum { WINDOW_SEGMENTS = 4 }; /* so it holds three quarters of its size at least */

/* A place in the trace, between two events. */
struct trace_mark {
    uint64_t offset;
    uint64_t t_ns;
    struct catalog_cursor cursor; /* what the lines before it define */
};

enum segment_start {
    SEGMENT_AFTER_EVENTS, /* the trace has every event before it, and the gap begins with it */
    SEGMENT_AFTER_SEGMENT,
    SEGMENT_AFTER_PAUSE,
};

struct segment {
    uint64_t number;
    enum segment_start start;
    struct ledger *ledger; /* at `from`; NULL if it isn't needed, or is too large to copy */
    struct trace_mark from;

    /* Private. */
    struct trace_mark to;
    size_t count;
    unsigned references;

    struct event events[];
};

struct segment_list {
    struct segment *items[WINDOW_SEGMENTS]; /* oldest first */
    unsigned count;
};

/* Starts zeroed. */
struct window {
    size_t segment_events; /* 0 if it keeps nothing */
    uint64_t failures;     /* window_keep_for_failure's calls */

    /* Private. */
    struct event *next, *end; /* in the open segment; NULL if there is none */
    struct segment_list latest, at_failure;
    uint64_t segments;
};

/* Sets the size: 32 MiB, or the trace's limit if that is less. */
void window_init(struct window *window, uint64_t limit_bytes);
void window_clear(struct window *window);

/* Starts a segment, which follows the open one if there is one. Pass no `ledger` for
 * SEGMENT_AFTER_EVENTS. Out of host memory, the window keeps no more events. */
void window_open(struct window *window, const struct trace_mark *mark, const struct ledger *ledger);
void window_close(struct window *window, const struct trace_mark *mark);

static inline bool window_has_room(const struct window *window)
{
    return window->next != window->end;
}

static inline void window_put(struct window *window, const struct event *event)
{
    *window->next++ = *event;
}

/* Keeps the present segments until the next call. */
void window_keep_for_failure(struct window *window);

/* What a window has at one moment, oldest first. */
struct excerpt {
    struct excerpt_part {
        struct segment *segment;
        size_t count;
        struct trace_mark to;
        bool continues; /* its events directly follow those of the part before */
    } parts[2 * WINDOW_SEGMENTS];
    unsigned count;
    bool is_open; /* the last part reaches `now` */
};

struct excerpt window_excerpt(struct window *window, const struct trace_mark *now);
void excerpt_release(struct excerpt *excerpt);
