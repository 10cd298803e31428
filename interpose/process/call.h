/* The timing, stream and call stack of one intercepted call, from which its trace events are made.
 * It lives on the calling thread's stack. */
#pragma once

#include "base/clock.h"
#include "interpose/process/origin.h"
#include "trace/record/recorder.h"

struct call {
    uint64_t start_ns;
    uint64_t wait_ns;
    uint64_t stream;
    struct origin origin;
    bool traced;
};

/* Without a trace, the time only serves to age the cache. */
static inline uint64_t call_clock_ns(const struct call *call)
{
    return call->traced ? clock_now_ns() : clock_coarse_ns();
}

static inline struct call call_begin(void)
{
    struct call call = {.traced = recorder_is_on()};
    call.start_ns = call_clock_ns(&call);
    return call;
}

/* For a call that asks for memory. Walks the stack, so no lock may be held. */
static inline struct call call_begin_request(void)
{
    struct origin origin = origin_of_driver_call();
    struct call call = call_begin();
    call.origin = origin;
    return call;
}

/* For a free that may be slow: records who called, unless that is known, and restarts the clock.
 * Walks the stack, so no lock may be held. */
static inline void call_add_stack(struct call *call)
{
    if (!call->traced || call->origin.stack)
        return;
    call->origin.stack = origin_of_driver_call().stack;
    call->start_ns = clock_now_ns();
}

/* An event for a call that ended at `end_ns`. The caller adds the address, size and device. */
static inline struct event call_event(const struct call *call, enum event_kind kind,
                                      uint64_t end_ns)
{
    return (struct event){
        .kind = kind,
        .t_ns = end_ns,
        .dur_ns = end_ns - call->start_ns,
        .wait_ns = call->wait_ns,
        .stream = call->stream,
        .stack = call->origin.stack,
        .scope = call->origin.scope,
        .label = call->origin.labels.label,
        .shape = call->origin.labels.shape,
        .owner = call->origin.owner,
        .flags = call->origin.flags,
        /* With every field named, the compiler builds the event straight in the ring. */
        .addr = 0,
        .size = 0,
        .block = 0,
        .tid = 0,
        .rounding = 0,
        .device = 0,
        .memory = 0,
        .via = 0,
    };
}
