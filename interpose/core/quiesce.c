#include "interpose/core/quiesce.h"

#include "base/clock.h"
#include "interpose/core/state/capture.h"
#include "interpose/core/state/context_events.h"
#include "interpose/process/submissions.h"

static struct addr_map events = CONTEXT_EVENTS_EMPTY;
static bool taken;
static uint64_t outlasted_ns; /* the longest timeout that the work before `events` has outlasted */

/* cuMemFree also waits for peers, and the driver enables some of those unseen, for IPC. */
static bool every_context(const struct context *context, const struct context *owner)
{
    (void)context, (void)owner;
    return true;
}

static bool pause_until(uint64_t deadline_ns)
{
    return clock_now_ns() < deadline_ns && shim_pause() && !captures_are_open();
}

/* All that can be known without cuCtxRecordEvent. */
static bool all_were_synchronized(void)
{
    for (const struct context *context = contexts; context; context = context->next)
        if (context->closing || !submissions_none_since(context->synchronized_submissions))
            return false;
    return true;
}

static bool drain(uint64_t timeout_ns)
{
    uint64_t deadline_ns = clock_now_ns() + timeout_ns;
    while (!submissions_are_stopped())
        if (!pause_until(deadline_ns))
            return false;
    if (!driver.cuCtxRecordEvent)
        return all_were_synchronized();
    CUresult status = context_events_record(&events, NULL, every_context);
    if (status != CUDA_SUCCESS)
        return false;
    while ((status = context_events_query(&events)) == CUDA_ERROR_NOT_READY &&
           pause_until(deadline_ns))
        continue;
    return status == CUDA_SUCCESS;
}

bool quiesce_begin(uint64_t timeout_ns)
{
    if (taken || captures_are_open())
        return false;
    CUstreamCaptureMode mode = driver_relax();
    if (context_events_query(&events) != CUDA_ERROR_NOT_READY)
        outlasted_ns = 0;
    bool idle = false;
    if (timeout_ns > outlasted_ns) {
        taken = true;
        submissions_close();
        idle = drain(timeout_ns);
        outlasted_ns = idle ? 0 : timeout_ns;
        if (!idle)
            quiesce_end();
    }
    driver_unrelax(mode);
    return idle;
}

bool quiesce_still_holds(void)
{
    return submissions.word & SUBMISSIONS_CLOSED && !captures_are_open();
}

void quiesce_end(void)
{
    submissions_open();
    taken = false;
}

void quiesce_atfork_child(void)
{
    events = CONTEXT_EVENTS_EMPTY;
    taken = false;
}
