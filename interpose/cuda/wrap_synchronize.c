/* Synchronisations. The program waits here anyway, so idle cache may be freed (rules 4 and 5). */
#include "interpose/core/reclaim.h"
#include "interpose/cuda/handlers.h"
#include "interpose/memory/driver_pools.h"
#include "interpose/memory/nvml.h"
#include "interpose/process/process.h"
#include "interpose/swap/swap.h"

static CUresult after_synchronize(CUresult status, CUcontext handle, uint64_t submitted)
{
    swap_explain_fault(status);
    if (status == CUDA_SUCCESS && process_is_active()) {
        reclaim_idle(handle ? handle : driver_current(), submitted);
        driver_pools_poll();
        usage_record_if_due(CURRENT_DEVICE);
    }
    return status;
}

CUresult hooked_ctx_synchronize(REAL(cuCtxSynchronize) real)
{
    uint64_t submitted = submissions_snapshot();
    return after_synchronize(real(), NULL, submitted);
}

CUresult hooked_ctx_synchronize_v2(REAL(cuCtxSynchronize_v2) real, CUcontext handle)
{
    uint64_t submitted = submissions_snapshot();
    return after_synchronize(real(handle), handle, submitted);
}

/* Every kind of synchronise trims the driver's pools down to their release threshold. */
static CUresult poll_pools_after(CUresult status)
{
    if (status == CUDA_SUCCESS && process_is_active())
        driver_pools_poll();
    return status;
}

CUresult hooked_stream_synchronize(REAL(cuStreamSynchronize) real, CUstream stream)
{
    return poll_pools_after(real(stream));
}

CUresult hooked_event_synchronize(REAL(cuEventSynchronize) real, CUevent event)
{
    return poll_pools_after(real(event));
}
