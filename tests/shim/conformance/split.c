/* While `auto` splits a chunk, its live blocks are unmapped for a moment. Nothing may see that. */
#include <pthread.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "tests/shim/conformance/support/peer.h"

#define SPLITS "auto simulated own-process SIMGPU_MEMORY=2G"

static CUdeviceptr survivor;
static atomic_bool is_unmapped, is_querying;
static uint64_t unmapped_ns;

static void await(const atomic_bool *flag, uint64_t patience_ns)
{
    for (uint64_t deadline_ns = clock_now_ns() + patience_ns;
         !*flag && clock_now_ns() < deadline_ns;)
        sleep_ns(NS_PER_MS);
}

static void stall_before_mapping(void)
{
    driver_before("cuMemMap", NULL);
    is_unmapped = true;
    sleep_ns(unmapped_ns);
}

/* A split retains the old chunk, unmaps it, and then maps the copies. */
static void note_split(void)
{
    driver_before("cuMemRetainAllocationHandle", NULL);
    driver_before("cuMemMap", stall_before_mapping);
}

static void leave_one_block_in_a_large_chunk(uint64_t stall_ns)
{
    start_churn();
    for (int round = 0; round < 2; round++)
        OK(cuMemFree(churning_block(GIB)));
    survivor = churning_block(2 * MIB);
    EXPECT(is_in_arena(survivor));
    OK(cuMemsetD32(survivor, OLD_WORD, KIB));
    OK(cuCtxSynchronize());
    unmapped_ns = stall_ns;
    driver_before("cuMemRetainAllocationHandle", note_split);
}

static void run_out_of_memory(void)
{
    driver_fail("cuMemPoolCreate", UINT64_MAX, CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT_EQ(cuMemPoolCreate(&(CUmemoryPool){0}, &(CUmemPoolProps){0}), CUDA_ERROR_OUT_OF_MEMORY);
}

static void run_out_beside(void *(*run)(void *), const atomic_bool *ready)
{
    pthread_t thread;
    EXPECT_EQ(pthread_create(&thread, NULL, run, NULL), 0);
    if (ready)
        await(ready, 10 * NS_PER_S);
    run_out_of_memory();
    pthread_join(thread, NULL);
    expect_filled(survivor, KIB, OLD_WORD);
}

/* The library may have registered the block with a network card, which no hook sees. */
CASE(no_chunk_is_split_once_mpi_is_loaded, SPLITS)
{
    leave_one_block_in_a_large_chunk(0);
    load_mpi();
    run_out_of_memory();
    EXPECT(!is_unmapped);
}

/* Not every call that looks up a pointer is hooked, so only the program's own failure may split. */
CASE(a_neighbours_failure_splits_no_chunk, SPLITS " SIMGPU_SHARED=gpu")
{
    struct peer peer = peer_start(true);
    leave_one_block_in_a_large_chunk(0);
    uint64_t before = driver_bytes(0);
    EXPECT_EQ(PEER_TRY(peer, PEER_TRY_ALLOC, .size = total_bytes()).status,
              CUDA_ERROR_OUT_OF_MEMORY);
    peer_stop(peer);
    EXPECT(!is_unmapped);
    run_out_of_memory();
    EXPECT(is_unmapped && driver_bytes(0) < before);
}

static void stall_query(void)
{
    is_querying = true;
    await(&is_unmapped, PAST_IDLE_NS);
}

static void *query(void *unused)
{
    OK(cuCtxSetCurrent(gpu.ctx));
    OK(cuPointerGetAttribute(&(CUdeviceptr){0}, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, survivor));
    return unused;
}

static void *query_several(void *unused)
{
    unsigned mapped = 0;
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MAPPED;
    OK(cuPointerGetAttributes(1, &attribute, (void *[]){&mapped}, survivor));
    EXPECT(mapped);
    return unused;
}

CASE(a_pointer_query_does_not_see_a_split, SPLITS)
{
    leave_one_block_in_a_large_chunk(SLOW_NS);
    driver_before("cuPointerGetAttribute", stall_query);
    run_out_beside(query, &is_querying);
}

CASE(a_query_of_several_attributes_does_not_see_a_split, SPLITS)
{
    leave_one_block_in_a_large_chunk(SLOW_NS);
    driver_before("cuPointerGetAttributes", stall_query);
    run_out_beside(query_several, &is_querying);
}

static void *add_fill_node(void *unused)
{
    CUgraph graph;
    CUDA_MEMSET_NODE_PARAMS fill = {.dst = survivor, .elementSize = 4, .width = 1, .height = 1};
    OK(cuCtxSetCurrent(gpu.ctx));
    OK(cuGraphCreate(&graph, 0));
    OK(cuGraphAddMemsetNode(&(CUgraphNode){0}, graph, NULL, 0, &fill, gpu.ctx));
    OK(cuGraphDestroy(graph));
    return unused;
}

CASE(a_graphs_node_does_not_see_a_split, SPLITS)
{
    leave_one_block_in_a_large_chunk(SLOW_NS);
    driver_before("cuGraphAddMemsetNode", stall_query);
    run_out_beside(add_fill_node, &is_querying);
}

static void *read_meanwhile(void *unused)
{
    OK(cuCtxSetCurrent(gpu.ctx));
    await(&is_unmapped, 10 * NS_PER_S);
    expect_filled(survivor, KIB, OLD_WORD);
    return unused;
}

/* As when the process is stopped and continued: submissions otherwise wait for only 3 s. */
CASE(a_copy_waits_for_a_split_however_long_it_takes, SPLITS)
{
    leave_one_block_in_a_large_chunk(3 * NS_PER_S + PAST_IDLE_NS);
    run_out_beside(read_meanwhile, NULL);
    EXPECT(is_unmapped);
}
