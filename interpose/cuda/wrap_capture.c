/* Tracks the start and end of stream captures, during which the pool is bypassed (rule 8). */
#include "interpose/core/state/capture.h"
#include "interpose/core/state/order.h"
#include "interpose/cuda/handlers.h"
#include "interpose/memory/driver_memory.h"

/* cuCtxRecordEvent would invalidate a capture, so record the event for deferred frees (order.h)
 * before it begins. The gate keeps one from beginning during a pause. `a1`, the first argument, is
 * the stream. */
#define DEFINE_BEGIN(unused, symbol, no_work, ...)                           \
    CUresult hooked_##symbol(REAL(symbol) real, PARAMETERS(__VA_ARGS__))     \
    {                                                                        \
        order_before_launch();                                               \
        capture_before_begin();                                              \
        return capture_after_begin(a1, GATED(real(ARGUMENTS(__VA_ARGS__)))); \
    }
BEGIN_CAPTURE_CALLS(DEFINE_BEGIN, )

/* cuStreamIsCapturing isn't documented to report captures to CiG (CUDA in Graphics), so only a
 * successful call ends one. */
CUresult hooked_end_cig_capture(REAL(cuStreamEndCaptureToCig) real, CUstream stream)
{
    CUresult status = real(stream);
    if (status == CUDA_SUCCESS)
        capture_after_end(stream);
    return status;
}

/* Some errors end the capture and some leave it open. */
CUresult hooked_end_capture(REAL(cuStreamEndCapture) real, CUstream stream, CUgraph *graph)
{
    CUresult status = real(stream, graph);
    if (status == CUDA_SUCCESS || capture_has_stopped(stream))
        capture_after_end(stream);
    return status;
}

CUresult hooked_stream_destroy(REAL(cuStreamDestroy_v2) real, CUstream stream)
{
    bool was_capturing = capture_is_tracked(stream);
    CUresult status = MEASURING(DESTROYS(VIA_STREAM, stream), real(stream));
    if (status == CUDA_SUCCESS && was_capturing)
        capture_after_end(stream);
    return status;
}
