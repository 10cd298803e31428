/* Rule 1: a free waits for all work that could touch the block, and nothing else waits. */
#include "tests/shim/conformance/support/case.h"

static CUdeviceptr block_being_written(const struct gpu *writer, CUstream stream)
{
    warm_cache(BLOCK, 1);
    CUdeviceptr block = device_block(BLOCK);
    OK(cuCtxPushCurrent(writer->ctx));
    OK(launch_fill(&writer->kernels, stream, block, KIB, OLD_WORD, SLOW_NS));
    OK(cuCtxPopCurrent(NULL));
    return block;
}

/* Takes a block like the one just freed, which `writer` fills at once. */
static void expect_next_owner_unharmed(const struct gpu *writer, const struct gpu *old_writer)
{
    CUdeviceptr block = device_block(BLOCK);
    OK(cuCtxPushCurrent(writer->ctx));
    OK(launch_fill(&writer->kernels, writer->other_stream, block, KIB, NEW_WORD, 0));
    OK(cuCtxSynchronize());
    OK(cuCtxSetCurrent(old_writer->ctx));
    OK(cuCtxSynchronize());
    OK(cuCtxPopCurrent(NULL));
    expect_filled(block, KIB, NEW_WORD);
    OK(cuMemFree(block));
}

CASE(reuse_is_safe_from_a_non_blocking_stream, "")
{
    OK(cuMemFree(block_being_written(&gpu, gpu.stream)));
    expect_next_owner_unharmed(&gpu, &gpu);
}

CASE(reuse_is_safe_from_the_legacy_stream, "")
{
    OK(cuMemFree(block_being_written(&gpu, CU_STREAM_LEGACY)));
    expect_next_owner_unharmed(&gpu, &gpu);
}

static void write_on_own_stream(void *block)
{
    OK(cuCtxSetCurrent(gpu.ctx));
    *(CUdeviceptr *)block = block_being_written(&gpu, CU_STREAM_PER_THREAD);
}

CASE(reuse_is_safe_from_another_threads_stream, "")
{
    CUdeviceptr block = 0;
    on_another_thread(write_on_own_stream, &block);
    OK(cuMemFree(block));
    expect_next_owner_unharmed(&gpu, &gpu);
}

CASE(reuse_is_safe_from_a_destroyed_stream, "")
{
    CUstream stream;
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CUdeviceptr block = block_being_written(&gpu, stream);
    OK(cuStreamDestroy(stream));
    OK(cuMemFree(block));
    expect_next_owner_unharmed(&gpu, &gpu);
}

CASE(reuse_is_safe_on_a_stream_made_after_the_allocation, "")
{
    OK(cuMemFree(block_being_written(&gpu, gpu.stream)));
    CUdeviceptr block = device_block(BLOCK);
    CUstream stream;
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(launch_fill(&gpu.kernels, stream, block, KIB, NEW_WORD, 0));
    OK(cuCtxSynchronize());
    expect_filled(block, KIB, NEW_WORD);
    OK(cuStreamDestroy(stream));
    OK(cuMemFree(block));
}

CASE(reuse_is_safe_for_a_copy_from_the_host, "")
{
    const uint32_t word = NEW_WORD;
    OK(cuMemFree(block_being_written(&gpu, gpu.stream)));
    CUdeviceptr block = device_block(BLOCK);
    OK(cuMemcpyHtoD(block, &word, sizeof word));
    OK(cuCtxSynchronize());
    expect_filled(block, sizeof word, word);
    OK(cuMemFree(block));
}

CASE(reuse_is_safe_when_freed_from_another_context, "")
{
    CUcontext other = second_context()->ctx;
    CUdeviceptr block = block_being_written(&gpu, gpu.stream);
    OK(cuCtxPushCurrent(other));
    OK(cuMemFree(block));
    CUcontext current = NULL;
    OK(cuCtxPopCurrent(&current));
    EXPECT_EQ(current, other);
    expect_next_owner_unharmed(&gpu, &gpu);
}

static void free_block(void *block)
{
    OK(cuMemFree(*(CUdeviceptr *)block));
}

CASE(reuse_is_safe_when_freed_by_a_thread_with_no_context, "")
{
    CUdeviceptr block = block_being_written(&gpu, gpu.stream);
    on_another_thread(free_block, &block);
    expect_next_owner_unharmed(&gpu, &gpu);
}

/* Device 1, with access to the memory of device 0. */
static struct gpu open_peer(void)
{
    struct gpu peer = gpu_open_primary(1);
    OK(cuCtxEnablePeerAccess(gpu.ctx, 0));
    OK(cuCtxSetCurrent(gpu.ctx));
    return peer;
}

CASE(reuse_is_safe_from_a_peer_device, TWO_DEVICES)
{
    struct gpu peer = open_peer();
    OK(cuMemFree(block_being_written(&peer, peer.stream)));
    expect_next_owner_unharmed(&gpu, &peer);
}

CASE(reuse_is_safe_for_a_peer_device, TWO_DEVICES)
{
    struct gpu peer = open_peer();
    OK(cuMemFree(block_being_written(&gpu, gpu.stream)));
    expect_next_owner_unharmed(&peer, &gpu);
}

CASE(reuse_is_safe_for_a_peer_enabled_after_the_free, TWO_DEVICES)
{
    struct gpu peer = gpu_open_primary(1);
    OK(cuCtxSetCurrent(gpu.ctx));
    OK(cuMemFree(block_being_written(&gpu, gpu.stream)));
    OK(cuCtxSetCurrent(peer.ctx));
    OK(cuCtxEnablePeerAccess(gpu.ctx, 0));
    OK(cuCtxSetCurrent(gpu.ctx));
    expect_next_owner_unharmed(&peer, &gpu);
}

static void expect_pinned_reuse_is_safe_from(const struct gpu *copier)
{
    OK(cuMemFreeHost(pinned_block(KIB)));
    void *buffer = pinned_block(KIB);
    OK(cuCtxPushCurrent(copier->ctx));
    CUdeviceptr source = device_block(KIB);
    OK(launch_fill(&copier->kernels, copier->stream, source, KIB, OLD_WORD, SLOW_NS));
    OK(cuMemcpyDtoHAsync(buffer, source, KIB, copier->stream));
    OK(cuCtxPopCurrent(NULL));
    OK(cuMemFreeHost(buffer));

    uint32_t *next = pinned_block(KIB);
    *next = NEW_WORD;
    OK(cuStreamSynchronize(copier->stream));
    EXPECT_EQ(*next, NEW_WORD);
    OK(cuMemFreeHost(next));
    OK(cuMemFree(source));
}

CASE(pinned_reuse_is_safe_from_a_copy_in_flight, "")
{
    expect_pinned_reuse_is_safe_from(&gpu);
}

CASE(pinned_reuse_is_safe_from_another_devices_copy, TWO_DEVICES)
{
    struct gpu other = gpu_open_primary(1);
    OK(cuCtxSetCurrent(gpu.ctx));
    expect_pinned_reuse_is_safe_from(&other);
}

CASE(free_waits_for_running_kernel, "")
{
    CUdeviceptr block = device_block(BLOCK);
    start_slow_work(&gpu);
    OK(cuMemFree(block));
    EXPECT(slow_work_is_done(&gpu));
}

CASE(free_waits_for_the_owner_when_another_context_is_current, "")
{
    CUcontext other = second_context()->ctx;
    CUdeviceptr block = device_block(BLOCK);
    start_slow_work(&gpu);
    OK(cuCtxSetCurrent(other));
    OK(cuMemFree(block));
    EXPECT(slow_work_is_done(&gpu));
}

CASE(free_waits_for_an_enabled_peer, TWO_DEVICES)
{
    struct gpu peer = open_peer();
    CUdeviceptr block = device_block(BLOCK);
    start_slow_work(&peer);
    OK(cuMemFree(block));
    EXPECT(slow_work_is_done(&peer));
}

CASE(pinned_free_waits_for_running_kernel, "")
{
    void *block = pinned_block(KIB);
    start_slow_work(&gpu);
    OK(cuMemFreeHost(block));
    EXPECT(slow_work_is_done(&gpu));
}

CASE(free_does_not_wait_for_an_unrelated_device, TWO_DEVICES)
{
    struct gpu peer = open_peer();
    OK(cuCtxSetCurrent(peer.ctx));
    OK(cuCtxDisablePeerAccess(gpu.ctx));
    CUdeviceptr block = device_block(BLOCK);
    OK(cuCtxSetCurrent(gpu.ctx));
    start_persistent_kernel();
    OK(cuMemFree(block));
    stop_persistent_kernel();
}

CASE(a_context_event_orders_all_streams_without_blocking, "")
{
    if (!has_context_events())
        return;
    CUevent event;
    CUdeviceptr block = device_block(KIB);
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    start_persistent_kernel();
    OK(launch_fill(&gpu.kernels, gpu.stream, block, KIB, OLD_WORD, 0));
    OK(cuCtxRecordEvent(gpu.ctx, event));
    OK(cuCtxWaitEvent(gpu.ctx, event));
    OK(launch_fill(&gpu.kernels, gpu.other_stream, block, KIB, NEW_WORD, 0));
    stop_persistent_kernel();
    OK(cuCtxSynchronize());
    expect_filled(block, KIB, NEW_WORD);
    OK(cuEventDestroy(event));
    OK(cuMemFree(block));
}

/* The free has waited for the peer, so the program may close the way at once. */
CASE(a_peer_that_lost_access_writes_to_no_reused_block, "own-process " TWO_DEVICES)
{
    warm_cache(BLOCK, 1);
    CUdeviceptr block = device_block(BLOCK);
    struct gpu peer = gpu_open_primary(1);
    OK(cuCtxEnablePeerAccess(gpu.ctx, 0));
    OK(launch_fill(&peer.kernels, peer.stream, block, BLOCK, OLD_WORD, 5 * SLOW_NS));
    OK(cuMemFree(block));
    OK(cuCtxDisablePeerAccess(gpu.ctx));

    OK(cuCtxSetCurrent(gpu.ctx));
    block = device_block(BLOCK);
    OK(launch_fill(&gpu.kernels, gpu.stream, block, BLOCK, NEW_WORD, 0));
    OK(cuStreamSynchronize(gpu.stream));
    OK(cuStreamSynchronize(peer.stream));
    expect_filled(block, BLOCK, NEW_WORD);
    OK(cuMemFree(block));
}
