/* Rule 5: no new way to hang. */
#include <pthread.h>

#include "tests/shim/conformance/support/case.h"

CASE(allocating_beside_a_persistent_kernel_does_not_wait, OLD_IDLE)
{
    const size_t sizes[] = {KIB, BLOCK, 64 * MIB, 100 * MIB, GIB};
    CUdeviceptr blocks[COUNT_OF(sizes)];
    warm_cache(BLOCK, 8);
    warm_cache(64 * MIB, 4);
    start_persistent_kernel();
    sleep_ns(PAST_IDLE_NS);
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        blocks[i] = device_block(sizes[i]);
    stop_persistent_kernel();
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        OK(cuMemFree(blocks[i]));
}

CASE(calls_that_never_wait_do_not_wait_with_an_old_cache, OLD_IDLE)
{
    CUdeviceptr block = device_block(BLOCK);
    warm_cache(BLOCK, 8);
    start_persistent_kernel();
    sleep_ns(PAST_IDLE_NS);
    OK(cuMemFree(0));
    EXPECT(free_bytes() > 0);
    OK(cuMemGetAddressRange(NULL, &(size_t){0}, block));
    OK(cuStreamSynchronize(gpu.other_stream));
    OK(cuMemFreeAsync(block, gpu.stream));
    stop_persistent_kernel();
}

/* The kernel may be waiting for the later work, which therefore must not be put behind it. */
CASE(work_goes_on_beside_a_persistent_kernel_after_a_free_on_a_stream, "simulated own-process")
{
    CUdeviceptr block = device_block(BLOCK);
    start_persistent_kernel();
    OK(cuMemFreeAsync(block, gpu.other_stream));
    OK(cuStreamSynchronize(gpu.other_stream));
    block = device_block(BLOCK);
    OK(launch_fill(&gpu.kernels, gpu.other_stream, block, KIB, NEW_WORD, 0));
    OK(cuStreamSynchronize(gpu.other_stream));
    stop_persistent_kernel();
    OK(cuMemFree(block));
}

/* No event can be recorded during the capture, and a later one would cover the kernel. */
CASE(work_goes_on_beside_a_persistent_kernel_after_a_free_in_a_capture,
     "auto simulated own-process")
{
    CUgraph graph;
    start_churn();
    CUdeviceptr block = churning_block(BLOCK), kept = churning_block(BLOCK);
    OK(cuStreamBeginCapture(gpu.other_stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(cuMemFree(block));
    start_persistent_kernel();
    OK(cuStreamEndCapture(gpu.other_stream, &graph));
    for (int i = 0; i < 16; i++)
        OK(launch_fill(&gpu.kernels, gpu.other_stream, churning_block(BLOCK), KIB, NEW_WORD, 0));
    OK(cuStreamSynchronize(gpu.other_stream));
    OK(cuIpcGetMemHandle(&(CUipcMemHandle){0}, kept));
    stop_persistent_kernel();
}

static void *free_block(void *block)
{
    OK(cuMemFree(*(CUdeviceptr *)block));
    return NULL;
}

static void expect_allocation_beside_a_waiting_free(size_t freed_size)
{
    CUdeviceptr block = device_block(freed_size);
    warm_cache(BLOCK, 1);
    start_persistent_kernel();
    pthread_t thread;
    EXPECT_EQ(pthread_create(&thread, NULL, free_block, &block), 0);
    sleep_ns(SLOW_NS);
    CUdeviceptr cached = device_block(BLOCK), fresh = device_block(16 * BLOCK);
    stop_persistent_kernel();
    pthread_join(thread, NULL);
    OK(cuMemFree(cached));
    OK(cuMemFree(fresh));
}

/* The real driver's own free holds a lock while it waits, so these two can't run on it. */
CASE(a_waiting_free_holds_up_no_other_thread, "simulated")
{
    expect_allocation_beside_a_waiting_free(BLOCK);
}

/* So large that a pool gives it straight back. */
CASE(a_waiting_release_holds_up_no_other_thread, "simulated")
{
    expect_allocation_beside_a_waiting_free(GIB);
}

/* The program waits for device 1 only, so the cache of device 0 must stay. */
CASE(tidying_one_device_does_not_wait_for_another, TWO_DEVICES " " OLD_IDLE)
{
    warm_cache(BLOCK, 8);
    OK(cuMemFreeHost(pinned_block(BLOCK)));
    start_persistent_kernel();
    gpu_open_primary(1);
    sleep_ns(PAST_IDLE_NS);
    warm_cache(BLOCK, 1);
    OK(cuCtxSynchronize());
    stop_persistent_kernel();
}

/* Releasing a block would wait for the peer, which the program did not ask for. */
CASE(a_synchronise_does_not_wait_for_a_peer, TWO_DEVICES " " OLD_IDLE)
{
    struct gpu owner = gpu_open_primary(1);
    warm_cache(BLOCK, 8);
    OK(cuCtxSetCurrent(gpu.ctx));
    OK(cuCtxEnablePeerAccess(owner.ctx, 0));
    start_persistent_kernel();
    sleep_ns(PAST_IDLE_NS);
    OK(cuCtxSetCurrent(owner.ctx));
    OK(cuCtxSynchronize());
    stop_persistent_kernel();
}

static void *launch_meanwhile(void *waits_before)
{
    OK(cuCtxSetCurrent(gpu.ctx));
    while (driver_calls("cuCtxSynchronize") == *(uint64_t *)waits_before)
        sleep_ns(NS_PER_MS);
    OK(launch_spin(&gpu.kernels, gpu.other_stream, gpu.mailbox));
    __atomic_store_n(gpu.mailbox, 1, __ATOMIC_RELEASE);
    return NULL;
}

/* Unlike a synchronise, the real driver's free holds up launches while it waits. So a release could
 * wait for one of another thread's kernels, and keep back the next, which that one waits for. */
CASE(a_synchronise_releases_nothing_while_another_thread_launches, "simulated " OLD_IDLE)
{
    warm_cache(BLOCK, 2);
    sleep_ns(PAST_IDLE_NS);
    uint64_t frees = driver_calls("cuMemFree"), waits = driver_calls("cuCtxSynchronize");
    OK(launch_spin(&gpu.kernels, gpu.stream, gpu.mailbox));
    pthread_t thread;
    EXPECT_EQ(pthread_create(&thread, NULL, launch_meanwhile, &waits), 0);
    OK(cuCtxSynchronize());
    pthread_join(thread, NULL);
    EXPECT_EQ(driver_calls("cuMemFree"), frees);
}

CASE(a_barrier_free_does_not_block_the_host, "pool own-process MEMPOOL_FREE=barrier")
{
    if (!has_context_events())
        return;
    warm_cache(BLOCK, 1);
    CUdeviceptr block = device_block(BLOCK);
    start_persistent_kernel();
    OK(cuMemFree(block));
    block = device_block(BLOCK);
    stop_persistent_kernel();
    OK(cuMemFree(block));
}
