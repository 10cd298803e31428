/* Calls and constants from after CUDA 13.0. */
#include "interpose/cuda/driver/newer_types.h"
#include "tests/shim/conformance/support/case.h"

/* NOLINTBEGIN(readability-redundant-declaration): only a newer cuda.h has them */
CUresult cuStreamBeginRecaptureToGraph(CUstream, CUstreamCaptureMode, CUgraph,
                                       CUgraphRecaptureCallback, void *);
CUresult cuStreamBeginCaptureToCig(CUstream, CUstreamCigCaptureParams *);
CUresult cuStreamEndCaptureToCig(CUstream);
/* NOLINTEND(readability-redundant-declaration) */

CASE(a_free_leaves_a_relaxed_recapture_intact, "simulated")
{
    CUgraph graph = NULL;
    CUdeviceptr block = device_block(BLOCK);
    OK(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(cuStreamEndCapture(gpu.stream, &graph));
    OK(cuStreamBeginRecaptureToGraph(gpu.stream, CU_STREAM_CAPTURE_MODE_RELAXED, graph, NULL,
                                     NULL));
    OK(cuMemFree(block));
    OK(cuStreamEndCapture(gpu.stream, &graph));
    OK(cuGraphDestroy(graph));
}

CASE(a_free_leaves_a_capture_to_graphics_intact, "simulated")
{
    CUdeviceptr block = device_block(BLOCK);
    OK(cuStreamBeginCaptureToCig(gpu.stream, NULL));
    OK(cuMemFree(block));
    OK(cuStreamEndCaptureToCig(gpu.stream));
}

CASE(pooling_goes_on_after_a_capture_to_graphics, "simulated pool")
{
    OK(cuStreamBeginCaptureToCig(gpu.stream, NULL));
    OK(cuStreamEndCaptureToCig(gpu.stream));
    expect_pool_at_work();
}

CASE(a_locality_domain_is_memory_of_its_device, TWO_DEVICES)
{
    enum { DEVICE = 1, DOMAIN = 1 };
    CUmemGenericAllocationHandle handle = 0;
    CUmemAllocationProp properties = physical_on_device();
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN;
    properties.location.id = DEVICE | DOMAIN << 8;
    OK(cuMemCreate(&handle, BLOCK, &properties, 0));
    EXPECT_EQ(driver_bytes(DEVICE), BLOCK);
    OK(cuMemRelease(handle));
}
