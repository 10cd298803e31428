/* Rules 4 and 5: the service thread releases an idle cache, and never makes the program hang. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "tests/shim/conformance/support/peer.h"

#define HASTY "own-process MEMPOOL_IDLE=1ms"
#define TICK_NS (10 * NS_PER_MS) /* of the service thread, at that setting */

static uint64_t cached_bytes(void)
{
    struct mempool_totals totals;
    EXPECT(mempool_get_totals(0, &totals));
    return totals.held_bytes - totals.live_bytes;
}

/* Makes no driver call. The suite's alarm ends a wait in vain. */
static void await_release(void)
{
    while (mempool_is_loaded() && cached_bytes() > 0)
        sleep_ns(TICK_NS);
}

CASE(an_idle_cache_goes_back_with_no_further_call, "pool own-process " OLD_IDLE)
{
    OK(cuMemFree(churned_block(16 * BLOCK)));
    warm_cache(KIB, 64);
    await_release();
}

/* Neither the release nor its test for an idle device may come between a kernel and later work. */
CASE(every_stream_goes_on_beside_a_persistent_kernel_and_an_idle_cache,
     "pool own-process " OLD_IDLE)
{
    enum { STREAMS = 64 }; /* more than the device has queues, so some share the kernel's */
    CUstream streams[STREAMS];
    CUdeviceptr block = device_block(BLOCK);
    for (int i = 0; i < STREAMS; i++) {
        OK(cuStreamCreate(&streams[i], CU_STREAM_NON_BLOCKING));
        OK(launch_fill(&gpu.kernels, streams[i], block, KIB, OLD_WORD, 0));
    }
    warm_cache(BLOCK, 8);
    start_persistent_kernel();
    sleep_ns(2 * PAST_IDLE_NS);
    for (int i = 0; i < STREAMS; i++) {
        OK(launch_fill(&gpu.kernels, streams[i], block, KIB, NEW_WORD, 0));
        OK(cuStreamSynchronize(streams[i]));
        OK(cuStreamDestroy(streams[i]));
    }
    stop_persistent_kernel();
    OK(cuMemFree(block));
    await_release();
}

/* As in a collective: the first kernel ends only once a later launch has run. */
CASE(kernels_that_wait_for_each_other_run_while_the_cache_is_released, "pool " HASTY)
{
    CUdeviceptr mailbox = (uintptr_t)gpu.mailbox;
    OK(launch_fill(&gpu.kernels, gpu.stream, mailbox, sizeof *gpu.mailbox, 1, 0));
    for (int round = 0; round < 5; round++) {
        warm_cache(2 * MIB, 40);
        for (uint64_t end_ns = clock_now_ns() + 2 * TICK_NS; clock_now_ns() < end_ns;) {
            *gpu.mailbox = 0;
            OK(launch_spin(&gpu.kernels, gpu.stream, gpu.mailbox));
            OK(launch_fill(&gpu.kernels, gpu.other_stream, mailbox, sizeof *gpu.mailbox, 1, 0));
            OK(cuStreamSynchronize(gpu.stream));
            OK(cuStreamSynchronize(gpu.other_stream));
            sleep_ns(100 * NS_PER_US);
        }
    }
}

static void *free_managed(void *block)
{
    OK(cuMemFree(*(CUdeviceptr *)block));
    return NULL;
}

/* The driver's free holds its lock while it waits, which a query doesn't need. */
CASE(queries_go_on_beside_a_waiting_free_and_an_idle_cache, "pool own-process " OLD_IDLE)
{
    CUdeviceptr block = device_block(BLOCK), managed;
    OK(cuMemAllocManaged(&managed, KIB, CU_MEM_ATTACH_GLOBAL));
    warm_cache(16 * BLOCK, 2);
    start_persistent_kernel();
    pthread_t thread;
    EXPECT_EQ(pthread_create(&thread, NULL, free_managed, &managed), 0);
    sleep_ns(2 * PAST_IDLE_NS);
    CUcontext context;
    OK(cuDevicePrimaryCtxGetState(0, &(unsigned){0}, &(int){0}));
    OK(cuPointerGetAttribute(&context, CU_POINTER_ATTRIBUTE_CONTEXT, block));
    stop_persistent_kernel();
    pthread_join(thread, NULL);
}

CASE(a_capture_outlasts_an_idle_cache, "pool own-process " OLD_IDLE)
{
    CUgraph graph;
    CUgraphExec runnable;
    CUdeviceptr block = device_block(BLOCK);
    warm_cache(BLOCK, 8);
    OK(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(launch_fill(&gpu.kernels, gpu.stream, block, KIB, NEW_WORD, 0));
    sleep_ns(2 * PAST_IDLE_NS);
    OK(cuStreamEndCapture(gpu.stream, &graph));
    OK(cuGraphInstantiate(&runnable, graph, 0));
    OK(cuGraphLaunch(runnable, gpu.stream));
    OK(cuStreamSynchronize(gpu.stream));
    expect_filled(block, KIB, NEW_WORD);
    OK(cuMemFree(block));
    await_release();
}

static void fill_cache_until_release(int round)
{
    warm_cache(2 * MIB, 64);
    sleep_ns(TICK_NS * (round % 4 + 1) / 4);
}

CASE(a_reset_or_fork_may_meet_the_release, "pool " HASTY)
{
    for (int round = 0; round < 4; round++) {
        fill_cache_until_release(round);
        int status = -1;
        pid_t child = fork();
        if (child == 0)
            _exit(0);
        OK(cuDevicePrimaryCtxReset(0));
        waitpid(child, &status, 0);
        EXPECT_EQ(status, 0);
        gpu = gpu_open_primary(0);
        CUdeviceptr block = device_block(BLOCK);
        expect_usable(block, KIB);
        OK(cuMemFree(block));
    }
}

CASE(an_exit_may_meet_the_release, "pool " HASTY)
{
    warm_cache(2 * MIB, 64);
    sleep_ns(TICK_NS);
}

CASE(a_neighbour_gets_the_cache_at_once,
     "pool whole-device own-process MEMPOOL_IDLE=never SIMGPU_SHARED=gpu SIMGPU_MEMORY=1G")
{
    struct peer peer = peer_start(true);
    PEER(peer, PEER_FREE, .addr = PEER(peer, PEER_ALLOC, .size = KIB).addr);
    size_t most = free_bytes() / 3 * 2;
    warm_cache(most / 64, 64);
    PEER(peer, PEER_ALLOC, .size = most);
    peer_stop(peer);
}
