/* Rules 1 and 5 where a free may not have waited: the barrier before a block's reuse holds back all
 * the work that could harm the block, and none that the block's last user is waiting for. */
#include <pthread.h>

#include "interpose/cuda/driver/newer_types.h"
#include "tests/shim/conformance/support/case.h"

/* NOLINTNEXTLINE(readability-redundant-declaration): only a newer cuda.h has it */
CUresult cuMemcpyWithAttributesAsync(CUdeviceptr, CUdeviceptr, size_t, CUmemcpyAttributes *,
                                     CUstream);

static struct gpu open_other_device(bool as_peer)
{
    struct gpu other = gpu_open_primary(1);
    if (as_peer)
        OK(cuCtxEnablePeerAccess(gpu.ctx, 0));
    OK(cuCtxSetCurrent(gpu.ctx));
    return other;
}

static void *free_and_reuse(void *block)
{
    OK(cuCtxSetCurrent(gpu.ctx));
    OK(cuMemFree(*(CUdeviceptr *)block));
    *(CUdeviceptr *)block = device_block(BLOCK);
    return NULL;
}

/* As in a collective, device 0 runs a kernel that ends only when device 1 has run one. */
static void expect_collective_ends(bool as_peer)
{
    struct gpu other = open_other_device(as_peer);
    warm_cache(BLOCK, 1);
    CUdeviceptr block = device_block(BLOCK);
    start_persistent_kernel();
    pthread_t thread;
    EXPECT_EQ(pthread_create(&thread, NULL, free_and_reuse, &block), 0);
    sleep_ns(SLOW_NS);
    OK(cuCtxSetCurrent(other.ctx));
    OK(launch_fill(&other.kernels, other.stream, (uintptr_t)gpu.mailbox, sizeof(uint32_t), 1, 0));
    OK(cuStreamSynchronize(other.stream));
    OK(cuCtxSetCurrent(gpu.ctx));
    stop_persistent_kernel();
    pthread_join(thread, NULL);
    OK(cuMemFree(block));
}

CASE(reuse_does_not_hold_back_an_unrelated_device, TWO_DEVICES)
{
    expect_collective_ends(false);
}

CASE(reuse_does_not_hold_back_a_peer_that_a_kernel_waits_for, TWO_DEVICES)
{
    expect_collective_ends(true);
}

/* Frees a block that a slow kernel is about to write, and takes it again. */
static CUdeviceptr reused_block(void)
{
    warm_cache(BLOCK, 1);
    CUdeviceptr block = device_block(BLOCK);
    OK(launch_fill(&gpu.kernels, gpu.stream, block, KIB, OLD_WORD, SLOW_NS));
    free_and_reuse(&block);
    return block;
}

static void expect_new_word(CUdeviceptr block, const struct gpu *writer)
{
    OK(cuStreamSynchronize(writer->stream));
    OK(cuCtxSetCurrent(gpu.ctx));
    OK(cuCtxSynchronize());
    expect_filled(block, KIB, NEW_WORD);
    OK(cuMemFree(block));
}

CASE(reuse_is_safe_for_a_peer_enabled_after_the_reuse, TWO_DEVICES)
{
    struct gpu other = open_other_device(false);
    CUdeviceptr block = reused_block();
    OK(cuCtxSetCurrent(other.ctx));
    OK(cuCtxEnablePeerAccess(gpu.ctx, 0));
    OK(launch_fill(&other.kernels, other.stream, block, KIB, NEW_WORD, 0));
    expect_new_word(block, &other);
}

/* Device 0 is current, so only the stream says that the copy runs on device 1. */
static void expect_copy_is_safe(bool with_attributes)
{
    struct gpu other = gpu_open_primary(1);
    CUdeviceptr source = device_block(KIB);
    expect_usable(source, KIB);
    OK(cuCtxSetCurrent(gpu.ctx));
    CUdeviceptr block = reused_block();
    OK(with_attributes ? cuMemcpyWithAttributesAsync(block, source, KIB, NULL, other.stream)
                       : cuMemcpyPeerAsync(block, gpu.ctx, source, other.ctx, KIB, other.stream));
    expect_new_word(block, &other);
}

CASE(reuse_is_safe_for_a_copy_from_a_device_that_is_no_peer, TWO_DEVICES)
{
    expect_copy_is_safe(false);
}

CASE(reuse_is_safe_for_a_copy_with_attributes, TWO_DEVICES)
{
    expect_copy_is_safe(true);
}

CASE(reuse_does_not_wait_for_a_stream_that_blocked_after_the_free, TWO_DEVICES)
{
    struct gpu other = gpu_open_primary(1);
    CUevent event;
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    OK(launch_spin(&other.kernels, other.stream, gpu.mailbox));
    OK(cuEventRecord(event, other.stream));
    OK(cuCtxSetCurrent(gpu.ctx));
    warm_cache(BLOCK, 1);
    OK(cuMemFree(device_block(BLOCK)));
    OK(cuStreamWaitEvent(gpu.stream, event, 0));
    CUdeviceptr block = device_block(BLOCK);
    OK(launch_fill(&gpu.kernels, gpu.other_stream, (uintptr_t)gpu.mailbox, sizeof(uint32_t), 1, 0));
    OK(cuStreamSynchronize(gpu.stream));
    OK(cuMemFree(block));
}
