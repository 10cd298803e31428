/* Rule 8: during a capture, allocations and frees do what the driver does. */
#include <pthread.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "tests/shim/conformance/support/case.h"

#define GLOBAL CU_STREAM_CAPTURE_MODE_GLOBAL
#define THREAD_ONLY CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
#define RELAXED CU_STREAM_CAPTURE_MODE_RELAXED
#define FORBIDDEN CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED

/* Captures one kernel, which sets the mailbox. */
static void begin(CUstreamCaptureMode mode)
{
    OK(cuStreamBeginCapture(gpu.stream, mode));
    OK(launch_fill(&gpu.kernels, gpu.stream, (uintptr_t)gpu.mailbox, sizeof(uint32_t), 1, 0));
}

static void expect_invalidated(void)
{
    CUgraph graph;
    EXPECT_EQ(cuStreamEndCapture(gpu.stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

static void expect_graph_runs(void)
{
    CUgraph graph = NULL;
    CUgraphExec exec = NULL;
    *gpu.mailbox = 0;
    OK(cuStreamEndCapture(gpu.stream, &graph));
    OK(cuGraphInstantiate(&exec, graph, 0));
    OK(cuGraphLaunch(exec, gpu.stream));
    OK(cuStreamSynchronize(gpu.stream));
    EXPECT_EQ(*gpu.mailbox, 1);
    OK(cuGraphExecDestroy(exec));
    OK(cuGraphDestroy(graph));
}

CASE(alloc_invalidates_a_strict_capture, "")
{
    for (CUstreamCaptureMode mode = GLOBAL; mode <= THREAD_ONLY; mode++) {
        warm_cache(BLOCK, 1);
        begin(mode);
        EXPECT_EQ(cuMemAlloc(&(CUdeviceptr){0}, BLOCK), FORBIDDEN);
        expect_invalidated();
    }
}

CASE(pinned_alloc_invalidates_a_strict_capture, "")
{
    OK(cuMemFreeHost(pinned_block(BLOCK)));
    begin(GLOBAL);
    EXPECT_EQ(cuMemAllocHost(&(void *){NULL}, BLOCK), FORBIDDEN);
    expect_invalidated();
}

CASE(free_invalidates_a_strict_capture_and_keeps_the_block, "")
{
    for (CUstreamCaptureMode mode = GLOBAL; mode <= THREAD_ONLY; mode++) {
        size_t size = 0;
        CUdeviceptr block = device_block(BLOCK - KIB);
        begin(mode);
        EXPECT_EQ(cuMemFree(block), FORBIDDEN);
        expect_invalidated();
        OK(cuMemGetAddressRange(NULL, &size, block));
        EXPECT_EQ(size, BLOCK - KIB);
        expect_usable(block, BLOCK - KIB);
        OK(cuMemFree(block));
    }
}

/* Frees the block, from before the capture, and one that is made during it. */
static void allocate_and_free(void *block)
{
    OK(cuCtxSetCurrent(gpu.ctx));
    OK(cuMemFree(*(CUdeviceptr *)block));
    OK(cuMemFree(device_block(BLOCK)));
    OK(cuMemFreeHost(pinned_block(BLOCK)));
}

CASE(alloc_and_free_work_in_a_relaxed_capture, "")
{
    warm_cache(BLOCK, 2);
    CUdeviceptr block = device_block(BLOCK);
    begin(RELAXED);
    allocate_and_free(&block);
    block = device_block(BLOCK);
    expect_graph_runs();
    expect_usable(block, BLOCK);
    OK(cuMemFree(block));
}

CASE(a_free_in_a_capture_waits_for_the_owner_when_another_context_is_current, "simulated")
{
    CUcontext others[] = {second_context()->ctx, NULL};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        CUdeviceptr block = device_block(BLOCK);
        CUgraph graph;
        start_slow_work(&gpu);
        OK(cuStreamBeginCapture(gpu.other_stream, RELAXED));
        OK(cuCtxSetCurrent(others[i]));
        OK(cuMemFree(block));
        OK(cuCtxSetCurrent(gpu.ctx));
        EXPECT(slow_work_is_done(&gpu));
        OK(cuStreamEndCapture(gpu.other_stream, &graph));
    }
}

/* What PyTorch does around its own allocations. */
CASE(a_relaxed_thread_may_allocate_in_a_global_capture, "")
{
    CUstreamCaptureMode mode = RELAXED;
    CUdeviceptr block = device_block(BLOCK);
    begin(GLOBAL);
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    allocate_and_free(&block);
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    EXPECT_EQ(mode, RELAXED);
    expect_graph_runs();
}

CASE(another_thread_may_allocate_unless_the_capture_is_global, "")
{
    for (CUstreamCaptureMode mode = THREAD_ONLY; mode <= RELAXED; mode++) {
        warm_cache(BLOCK, 2);
        CUdeviceptr block = device_block(BLOCK);
        begin(mode);
        on_another_thread(allocate_and_free, &block);
        expect_graph_runs();
    }
}

static void fail_to_allocate(void *ctx)
{
    OK(cuCtxSetCurrent(ctx));
    EXPECT_EQ(cuMemAlloc(&(CUdeviceptr){0}, BLOCK), FORBIDDEN);
}

CASE(another_threads_alloc_invalidates_a_global_capture, "")
{
    warm_cache(BLOCK, 1);
    begin(GLOBAL);
    on_another_thread(fail_to_allocate, gpu.ctx);
    expect_invalidated();
}

CASE(a_context_wide_wait_invalidates_every_capture, "")
{
    CUevent event;
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    for (CUstreamCaptureMode mode = GLOBAL; mode <= RELAXED; mode++) {
        begin(mode);
        EXPECT_EQ(cuCtxSynchronize(), FORBIDDEN);
        expect_invalidated();
        if (has_context_events()) {
            begin(mode);
            EXPECT_EQ(cuCtxRecordEvent(gpu.ctx, event), FORBIDDEN);
            expect_invalidated();
        }
    }
    OK(cuEventDestroy(event));
}

CASE(a_graph_may_allocate_and_free, "")
{
    CUdeviceptr block = 0;
    OK(cuStreamBeginCapture(gpu.stream, GLOBAL));
    OK(cuMemAllocAsync(&block, BLOCK, gpu.stream));
    OK(launch_fill(&gpu.kernels, gpu.stream, block, KIB, 1, 0));
    OK(launch_copy(&gpu.kernels, gpu.stream, (uintptr_t)gpu.mailbox, block, sizeof(uint32_t), 0));
    OK(cuMemFreeAsync(block, gpu.stream));
    EXPECT(free_bytes() > 0);
    expect_graph_runs();
    OK(cuDeviceGraphMemTrim(0));
}

/* The shim reads how much the driver's pools and graphs reserve, which a strict capture forbids. */
CASE(other_streams_may_use_the_drivers_pool_during_a_capture, "simulated")
{
    CUdeviceptr block = 0;
    begin(THREAD_ONLY);
    OK(cuMemAllocAsync(&block, BLOCK, gpu.other_stream));
    expect_graph_runs();
    OK(cuMemFreeAsync(block, gpu.other_stream));
}

CASE(another_graph_may_be_launched_during_a_capture, "")
{
    CUgraph graph = NULL;
    CUgraphExec exec = NULL;
    begin(GLOBAL);
    OK(cuStreamEndCapture(gpu.stream, &graph));
    OK(cuGraphInstantiate(&exec, graph, 0));
    begin(GLOBAL);
    OK(cuGraphLaunch(exec, gpu.other_stream));
    expect_graph_runs();
    OK(cuStreamSynchronize(gpu.other_stream));
    OK(cuGraphExecDestroy(exec));
    OK(cuGraphDestroy(graph));
}

static void *churn(void *stop)
{
    OK(cuCtxSetCurrent(gpu.ctx));
    while (!*(atomic_bool *)stop)
        OK(cuMemFree(device_block(KIB)));
    return NULL;
}

CASE(captures_survive_a_thread_that_allocates_all_the_time, "")
{
    enum { CAPTURES = 300 };
    atomic_bool stop = false;
    pthread_t thread;
    EXPECT_EQ(pthread_create(&thread, NULL, churn, &stop), 0);
    /* On a busy GPU, each of the driver's own frees can hold a capture up for a time slice. */
    uint64_t end_ns = clock_now_ns() + 2 * NS_PER_S;
    for (int i = 0; i < CAPTURES && clock_now_ns() < end_ns; i++) {
        CUgraph graph = NULL;
        sleep_ns(50 * NS_PER_US);
        begin(THREAD_ONLY);
        OK(cuStreamEndCapture(gpu.stream, &graph));
        OK(cuGraphDestroy(graph));
    }
    stop = true;
    pthread_join(thread, NULL);
}

CASE(the_pool_resumes_however_a_capture_ends, "simulated pool")
{
    EXPECT_EQ(cuStreamBeginCapture(CU_STREAM_LEGACY, GLOBAL), FORBIDDEN);
    expect_pool_at_work();
    begin(GLOBAL);
    EXPECT_EQ(cuStreamBeginCapture(gpu.stream, GLOBAL), CUDA_ERROR_ILLEGAL_STATE);
    expect_graph_runs();
    expect_pool_at_work();
    begin(GLOBAL);
    EXPECT_EQ(cuCtxSynchronize(), FORBIDDEN);
    expect_invalidated();
    expect_pool_at_work();
    begin(GLOBAL);
    OK(cuStreamDestroy(gpu.stream));
    expect_pool_at_work();

    struct gpu doomed = gpu_create(0);
    OK(cuStreamBeginCapture(doomed.stream, RELAXED));
    OK(cuCtxDestroy(doomed.ctx));
    expect_pool_at_work();
}

static void fail_to_end(void *stream)
{
    EXPECT_EQ(cuStreamEndCapture(stream, &(CUgraph){NULL}), CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
}

CASE(a_failed_end_leaves_the_capture_counted, "simulated")
{
    warm_cache(BLOCK, 1);
    begin(GLOBAL);
    on_another_thread(fail_to_end, gpu.stream);
    EXPECT_EQ(cuStreamEndCapture(gpu.other_stream, &(CUgraph){NULL}), CUDA_ERROR_ILLEGAL_STATE);
    EXPECT_EQ(cuMemAlloc(&(CUdeviceptr){0}, BLOCK), FORBIDDEN);
    expect_invalidated();
}

static void *version_of(const char *name, int version, cuuint64_t flags)
{
    void *function = NULL;
    OK(cuGetProcAddress(name, &function, version, flags, NULL));
    return function;
}

/* A pool that missed one would wait in the free, and so invalidate it. The old call is relaxed. */
CASE(every_way_to_begin_a_capture_is_seen, "")
{
    typedef CUresult (*old_begin)(CUstream);
    typedef CUresult (*new_begin)(CUstream, CUstreamCaptureMode);
    const char *name = "cuStreamBeginCapture";
    for (int way = 0; way < 4; way++) {
        cuuint64_t flags = way % 2 ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0;
        CUgraph graph = NULL;
        CUdeviceptr block = device_block(BLOCK);
        OK(way / 2 ? ((old_begin)version_of(name, 10000, flags))(gpu.stream)
                   : ((new_begin)version_of(name, 10010, flags))(gpu.stream, RELAXED));
        OK(cuMemFree(block));
        OK(cuStreamEndCapture(gpu.stream, &graph));
        OK(cuGraphDestroy(graph));
    }
}
