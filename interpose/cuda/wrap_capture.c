/* The beginnings and ends of graph captures (rule 8). */
#include "interpose/core/capture.h"
#include "interpose/core/order.h"
#include "interpose/cuda/handlers.h"
#include "interpose/memory/driver_memory.h"

/* No fence can be recorded once it has begun, so the frees so far get theirs now. */
static void count_ahead(void)
{
    order_before_launch();
    capture_count_ahead();
}

CUresult hooked_begin_capture(REAL(cuStreamBeginCapture) real, CUstream stream)
{
    count_ahead();
    return capture_note_begun(stream, real(stream));
}

CUresult hooked_begin_capture_v2(REAL(cuStreamBeginCapture_v2) real, CUstream stream,
                                 CUstreamCaptureMode mode)
{
    count_ahead();
    return capture_note_begun(stream, real(stream, mode));
}

CUresult hooked_begin_capture_to_graph(REAL(cuStreamBeginCaptureToGraph) real, CUstream stream,
                                       CUgraph graph, const CUgraphNode *dependencies,
                                       const CUgraphEdgeData *edges, size_t count,
                                       CUstreamCaptureMode mode)
{
    count_ahead();
    return capture_note_begun(stream, real(stream, graph, dependencies, edges, count, mode));
}

CUresult hooked_begin_recapture(REAL(cuStreamBeginRecaptureToGraph) real, CUstream stream,
                                CUstreamCaptureMode mode, CUgraph graph,
                                CUgraphRecaptureCallback callback, void *user)
{
    count_ahead();
    return capture_note_begun(stream, real(stream, mode, graph, callback, user));
}

CUresult hooked_begin_cig_capture(REAL(cuStreamBeginCaptureToCig) real, CUstream stream,
                                  CUstreamCigCaptureParams *parameters)
{
    count_ahead();
    return capture_note_begun(stream, real(stream, parameters));
}

/* cuStreamIsCapturing isn't documented to know of these captures, so only success ends one. */
CUresult hooked_end_cig_capture(REAL(cuStreamEndCaptureToCig) real, CUstream stream)
{
    CUresult status = real(stream);
    if (status == CUDA_SUCCESS)
        capture_note_ended(stream);
    return status;
}

/* Some errors end the capture and some leave it open. */
CUresult hooked_end_capture(REAL(cuStreamEndCapture) real, CUstream stream, CUgraph *graph)
{
    CUresult status = real(stream, graph);
    if (status == CUDA_SUCCESS || capture_has_stopped(stream))
        capture_note_ended(stream);
    return status;
}

CUresult hooked_stream_destroy(REAL(cuStreamDestroy_v2) real, CUstream stream)
{
    bool was_capturing = capture_is_noted(stream);
    CUresult status = MEASURING(DESTROYS(VIA_STREAM, stream), real(stream));
    if (status == CUDA_SUCCESS && was_capturing)
        capture_note_ended(stream);
    return status;
}
