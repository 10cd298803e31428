/* Calls from after CUDA 13.0, each as the older call that it resembles. */
#include "tests/simgpu/sim.h"

VARIANT(cuStreamBeginRecaptureToGraph, 13030, cuStreamBeginCaptureToGraph,
        (stream, graph, NULL, NULL, 0, mode), CUstream stream, CUstreamCaptureMode mode,
        CUgraph graph, CUgraphRecaptureCallback callback, void *user)

VARIANT(cuStreamBeginCaptureToCig, 13010, cuStreamBeginCapture_v2,
        (stream, CU_STREAM_CAPTURE_MODE_RELAXED), CUstream stream,
        CUstreamCigCaptureParams *parameters)
VARIANT(cuStreamEndCaptureToCig, 13010, cuStreamEndCapture, (stream, NULL), CUstream stream)

VARIANT(cuMemcpyWithAttributesAsync, 13020, cuMemcpyAsync, (to, from, size, stream), CUdeviceptr to,
        CUdeviceptr from, size_t size, CUmemcpyAttributes *attributes, CUstream stream)
