#include "interpose/core/state/context_events.h"

#include "interpose/core/state/order.h"

static CUresult record_in(struct addr_map *events, const struct context *context)
{
    CUevent *event = context->closing ? NULL : addr_map_put(events, context->id);
    if (event && !*event)
        *event = order_make_event(context->handle);
    return event && *event ? driver.cuCtxRecordEvent(context->handle, *event)
                           : CUDA_ERROR_NOT_READY;
}

CUresult context_events_record(struct addr_map *events, const struct context *owner,
                               bool (*includes)(const struct context *, const struct context *))
{
    CUresult status = CUDA_SUCCESS;
    for (const struct context *other = contexts; other && !status; other = other->next)
        if (includes(other, owner))
            status = record_in(events, other);
    return status;
}

CUresult context_events_query(const struct addr_map *events)
{
    CUresult status = CUDA_SUCCESS;
    for (const struct context *other = contexts; other && !status; other = other->next) {
        const CUevent *event = addr_map_get(events, other->id);
        if (event && *event)
            status = other->closing ? CUDA_ERROR_DEINITIALIZED : driver.cuEventQuery(*event);
    }
    return status;
}
