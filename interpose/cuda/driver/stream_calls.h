/* The families of stream calls in calls.h whose handlers are generated, one macro to a family.
 *
 * A row is the symbol, its work, and the parameter types. The work, which only COPY_CALLS give, is
 * a `struct work` with the device addresses, made from the arguments a1, a2... */
#pragma once

#undef cuMemcpy3DBatchAsync
#undef cuMemcpyBatchAsync
#undef cuStreamBatchMemOp
#undef cuStreamBeginCapture
#undef cuStreamWaitValue32
#undef cuStreamWaitValue64
#undef cuStreamWriteValue32
#undef cuStreamWriteValue64

/* clang-format off */
#define BOTH_STREAMS(ROW, X, symbol, suffix, ...) \
    ROW(X, symbol, __VA_ARGS__) ROW(X, symbol##suffix, __VA_ARGS__)
#define ON_STREAM(ROW, X, symbol, ...) BOTH_STREAMS(ROW, X, symbol, _ptsz, __VA_ARGS__)
#define BLOCKING(ROW, X, symbol, ...) BOTH_STREAMS(ROW, X, symbol, _ptds, __VA_ARGS__)
#define BOTH_WAYS(ROW, X, blocking, on_stream, ...) \
    BLOCKING(ROW, X, blocking, __VA_ARGS__) ON_STREAM(ROW, X, on_stream, __VA_ARGS__, CUstream)
#define FILLS(ROW, X, bits, type) \
    BOTH_WAYS(ROW, X, cuMemsetD##bits##_v2, cuMemsetD##bits##Async, work_on(a1, 0), CUdeviceptr, \
              type, size_t) \
    BOTH_WAYS(ROW, X, cuMemsetD2D##bits##_v2, cuMemsetD2D##bits##Async, work_on(a1, 0), \
              CUdeviceptr, size_t, type, size_t, size_t)
#define STREAM_VALUES(ROW, X, verb, bits) \
    ON_STREAM(ROW, X, cuStream##verb##Value##bits, work_on(a2, 0), CUstream, CUdeviceptr, \
              cuuint##bits##_t, unsigned) \
    ON_STREAM(ROW, X, cuStream##verb##Value##bits##_v2, work_on(a2, 0), CUstream, CUdeviceptr, \
              cuuint##bits##_t, unsigned)

#define COPY_CALLS(ROW, X) \
    BOTH_WAYS(ROW, X, cuMemcpy, cuMemcpyAsync, work_of_upload(a1, (const void *)a2, a3), \
              CUdeviceptr, CUdeviceptr, size_t) \
    BOTH_WAYS(ROW, X, cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, work_on(a1, a2), CUdeviceptr, \
              CUdeviceptr, size_t) \
    BOTH_WAYS(ROW, X, cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, work_of_upload(a1, a2, a3), \
              CUdeviceptr, const void *, size_t) \
    BOTH_WAYS(ROW, X, cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, work_on((uintptr_t)a1, a2), \
              void *, CUdeviceptr, size_t) \
    BOTH_WAYS(ROW, X, cuMemcpyPeer, cuMemcpyPeerAsync, work_on(a1, a3), CUdeviceptr, CUcontext, \
              CUdeviceptr, CUcontext, size_t) \
    BOTH_WAYS(ROW, X, cuMemcpy2D_v2, cuMemcpy2DAsync_v2, WORK_OF_BOX(a1), const CUDA_MEMCPY2D *) \
    BLOCKING(ROW, X, cuMemcpy2DUnaligned_v2, WORK_OF_BOX(a1), const CUDA_MEMCPY2D *) \
    BOTH_WAYS(ROW, X, cuMemcpy3D_v2, cuMemcpy3DAsync_v2, WORK_OF_BOX(a1), const CUDA_MEMCPY3D *) \
    BOTH_WAYS(ROW, X, cuMemcpy3DPeer, cuMemcpy3DPeerAsync, WORK_OF_BOX(a1), \
              const CUDA_MEMCPY3D_PEER *) \
    BLOCKING(ROW, X, cuMemcpyAtoD_v2, work_on(a1, 0), CUdeviceptr, CUarray, size_t, size_t) \
    BLOCKING(ROW, X, cuMemcpyDtoA_v2, work_on(a3, 0), CUarray, size_t, CUdeviceptr, size_t) \
    BLOCKING(ROW, X, cuMemcpyAtoA_v2, work_on(0, 0), CUarray, size_t, CUarray, size_t, size_t) \
    BOTH_WAYS(ROW, X, cuMemcpyHtoA_v2, cuMemcpyHtoAAsync_v2, work_on(0, 0), CUarray, size_t, \
              const void *, size_t) \
    BOTH_WAYS(ROW, X, cuMemcpyAtoH_v2, cuMemcpyAtoHAsync_v2, work_on(0, 0), void *, CUarray, \
              size_t, size_t) \
    FILLS(ROW, X, 8, unsigned char) \
    FILLS(ROW, X, 16, unsigned short) \
    FILLS(ROW, X, 32, unsigned) \
    STREAM_VALUES(ROW, X, Wait, 32) \
    STREAM_VALUES(ROW, X, Wait, 64) \
    STREAM_VALUES(ROW, X, Write, 32) \
    STREAM_VALUES(ROW, X, Write, 64) \
    ON_STREAM(ROW, X, cuStreamBatchMemOp, OPAQUE_WORK, CUstream, unsigned, \
              CUstreamBatchMemOpParams *, unsigned) \
    ON_STREAM(ROW, X, cuStreamBatchMemOp_v2, OPAQUE_WORK, CUstream, unsigned, \
              CUstreamBatchMemOpParams *, unsigned) \
    ON_STREAM(ROW, X, cuMemcpyBatchAsync, OPAQUE_WORK, CUdeviceptr *, CUdeviceptr *, size_t *, \
              size_t, CUmemcpyAttributes *, size_t *, size_t, size_t *, CUstream) \
    ON_STREAM(ROW, X, cuMemcpyBatchAsync_v2, OPAQUE_WORK, CUdeviceptr *, CUdeviceptr *, size_t *, \
              size_t, CUmemcpyAttributes *, size_t *, size_t, CUstream) \
    ON_STREAM(ROW, X, cuMemcpy3DBatchAsync, OPAQUE_WORK, size_t, CUDA_MEMCPY3D_BATCH_OP *, \
              size_t *, unsigned long long, CUstream) \
    ON_STREAM(ROW, X, cuMemcpy3DBatchAsync_v2, OPAQUE_WORK, size_t, CUDA_MEMCPY3D_BATCH_OP *, \
              unsigned long long, CUstream) \
    ON_STREAM(ROW, X, cuMemBatchDecompressAsync, OPAQUE_WORK, CUmemDecompressParams *, size_t, \
              unsigned, size_t *, CUstream) \
    ON_STREAM(ROW, X, cuMemcpyWithAttributesAsync, work_of_upload(a1, (const void *)a2, a3), \
              CUdeviceptr, CUdeviceptr, size_t, CUmemcpyAttributes *, CUstream) \
    ON_STREAM(ROW, X, cuMemcpy3DWithAttributesAsync, OPAQUE_WORK, CUDA_MEMCPY3D_BATCH_OP *, \
              unsigned long long, CUstream) \
    ON_STREAM(ROW, X, cuFabricCpyBatchAsync, OPAQUE_WORK, size_t, CUDA_FABRIC_COPY_BATCH_OP *, \
              unsigned long long, CUstream)

/* These name no device memory, but can block a stream for any time, as a kernel can. */
#define WAIT_CALLS(ROW, X) \
    ROW(X, cuCtxWaitEvent, , CUcontext, CUevent) \
    ROW(X, cuGreenCtxWaitEvent, , CUgreenCtx, CUevent) \
    ON_STREAM(ROW, X, cuStreamWaitEvent, , CUstream, CUevent, unsigned) \
    ON_STREAM(ROW, X, cuStreamAddCallback, , CUstream, CUstreamCallback, void *, unsigned) \
    ON_STREAM(ROW, X, cuLaunchHostFunc, , CUstream, CUhostFn, void *) \
    ON_STREAM(ROW, X, cuLaunchHostFunc_v2, , CUstream, CUhostFn, void *, unsigned) \
    ON_STREAM(ROW, X, cuWaitExternalSemaphoresAsync, , const CUexternalSemaphore *, \
              const CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS *, unsigned, CUstream)

#define OLD_LAUNCH_CALLS(ROW, X) \
    ROW(X, cuLaunch, , CUfunction) \
    ROW(X, cuLaunchGrid, , CUfunction, int, int) \
    ROW(X, cuLaunchGridAsync, , CUfunction, int, int, CUstream) \
    ROW(X, cuLaunchCooperativeKernelMultiDevice, , CUDA_LAUNCH_PARAMS *, unsigned, unsigned)

#define BEGIN_CAPTURE_CALLS(ROW, X) \
    ON_STREAM(ROW, X, cuStreamBeginCapture, , CUstream) \
    ON_STREAM(ROW, X, cuStreamBeginCapture_v2, , CUstream, CUstreamCaptureMode) \
    ON_STREAM(ROW, X, cuStreamBeginCaptureToCig, , CUstream, CUstreamCigCaptureParams *) \
    ON_STREAM(ROW, X, cuStreamBeginCaptureToGraph, , CUstream, CUgraph, const CUgraphNode *, \
              const CUgraphEdgeData *, size_t, CUstreamCaptureMode) \
    ON_STREAM(ROW, X, cuStreamBeginRecaptureToGraph, , CUstream, CUstreamCaptureMode, CUgraph, \
              CUgraphRecaptureCallback, void *)
/* clang-format on */

#define STREAM_CALL_AS_HOOKED(HOOKED, symbol, work, ...) \
    HOOKED(symbol, hooked_##symbol, __VA_ARGS__)
