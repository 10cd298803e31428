/* Rule 2: what fits without the shim fits with it. */
#include <stdlib.h>
#include <unistd.h>

#include "tests/shim/conformance/support/peer.h"

#define CACHED_BLOCK (128 * MIB)
#define CACHED_BLOCKS 24 /* more than a context or a hungry kernel takes on any device */
#define LEFT_BYTES (32 * MIB)
#define WANTED (512 * MIB)

#define BIG_MODULE                                                              \
    PTX_HEADER ".visible .global .b8 table[268435456];\n"                       \
               ".visible .entry touch() { .reg .u32 %zero; mov.u32 %zero, 0;\n" \
               "  st.global.u8 [table], %zero; ret; }\n"

/* Leaves the device with little but what a pool has cached. The rest goes to the handle that is
 * returned, which no pool rounds or keeps. */
static CUmemGenericAllocationHandle squeeze(void)
{
    uint64_t rest = free_bytes() - CACHED_BLOCKS * CACHED_BLOCK - LEFT_BYTES;
    warm_cache(CACHED_BLOCK, CACHED_BLOCKS);
    CUmemGenericAllocationHandle ballast = 0;
    CUmemAllocationProp properties = physical_on_device();
    OK(cuMemCreate(&ballast, rest & ~(2 * MIB - 1), &properties, 0));
    return ballast;
}

#define UNDER_PRESSURE(name, needs)                       \
    static void name##_steps(void);                       \
    CASE(name, "whole-device " needs)                     \
    {                                                     \
        CUmemGenericAllocationHandle ballast = squeeze(); \
        name##_steps();                                   \
        OK(cuMemRelease(ballast));                        \
    }                                                     \
    static void name##_steps(void)

UNDER_PRESSURE(a_full_cache_yields_to_a_large_request, "")
{
    OK(cuMemFree(device_block(WANTED)));
}

UNDER_PRESSURE(a_full_cache_yields_to_a_pitched_request, "")
{
    CUdeviceptr block = 0;
    OK(cuMemAllocPitch(&block, &(size_t){0}, MIB, WANTED / MIB, 4));
    OK(cuMemFree(block));
}

UNDER_PRESSURE(a_full_cache_yields_to_the_drivers_pool, "")
{
    CUdeviceptr block = 0;
    OK(cuMemAllocAsync(&block, WANTED, gpu.stream));
    OK(cuMemFreeAsync(block, gpu.stream));
    OK(cuStreamSynchronize(gpu.stream));
}

UNDER_PRESSURE(a_full_cache_yields_to_its_stream_when_another_device_is_current, TWO_DEVICES)
{
    CUdeviceptr block = 0;
    gpu_open_primary(1);
    OK(cuMemAllocAsync(&block, WANTED, gpu.stream));
    OK(cuCtxSetCurrent(gpu.ctx));
    OK(cuMemFreeAsync(block, gpu.stream));
}

UNDER_PRESSURE(a_full_cache_yields_to_a_physical_handle, "")
{
    CUmemGenericAllocationHandle handle = 0;
    CUmemAllocationProp properties = physical_on_device();
    OK(cuMemCreate(&handle, WANTED, &properties, 0));
    OK(cuMemRelease(handle));
}

UNDER_PRESSURE(a_full_cache_yields_to_an_array, "")
{
    CUarray array = NULL;
    OK(cuArrayCreate(&array, &(CUDA_ARRAY_DESCRIPTOR){8192, 8192, CU_AD_FORMAT_FLOAT, 1}));
    OK(cuArrayDestroy(array));
}

UNDER_PRESSURE(a_full_cache_yields_to_a_module, "")
{
    CUmodule module = NULL;
    CUfunction touch = NULL;
    OK(cuModuleLoadData(&module, BIG_MODULE));
    OK(cuModuleGetFunction(&touch, module, "touch"));
    OK(cuModuleUnload(module));
}

UNDER_PRESSURE(a_full_cache_yields_to_a_lazily_loaded_library, "")
{
    CUlibrary library = NULL;
    CUkernel touch = NULL;
    OK(cuLibraryLoadData(&library, BIG_MODULE, NULL, NULL, 0, NULL, NULL, 0));
    OK(cuLibraryGetKernel(&touch, library, "touch"));
    OK(cuLaunchKernel((CUfunction)touch, 1, 1, 1, 1, 1, 1, 0, gpu.stream, NULL, NULL));
    OK(cuStreamSynchronize(gpu.stream));
    OK(cuLibraryUnload(library));
}

UNDER_PRESSURE(a_full_cache_yields_to_a_launch_that_needs_local_memory, "")
{
    OK(launch_hungry(&gpu.kernels, gpu.stream));
    OK(cuStreamSynchronize(gpu.stream));
}

UNDER_PRESSURE(a_full_cache_yields_to_a_larger_heap, "simulated")
{
    OK(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, WANTED));
}

UNDER_PRESSURE(a_full_cache_yields_to_a_new_context, "SIMGPU_CONTEXT_BYTES=300M")
{
    CUcontext ctx = NULL;
    OK(cuCtxCreate_v2(&ctx, 0, 0));
    OK(cuCtxDestroy(ctx));
}

UNDER_PRESSURE(a_full_cache_yields_to_a_graph_that_allocates, "")
{
    CUdeviceptr block = 0;
    CUgraph graph = NULL;
    CUgraphExec exec = NULL;
    OK(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemAllocAsync(&block, WANTED, gpu.stream));
    OK(cuMemFreeAsync(block, gpu.stream));
    OK(cuStreamEndCapture(gpu.stream, &graph));
    OK(cuGraphInstantiate(&exec, graph, 0));
    OK(cuGraphLaunch(exec, gpu.stream));
    OK(cuStreamSynchronize(gpu.stream));
    OK(cuGraphExecDestroy(exec));
    OK(cuGraphDestroy(graph));
    OK(cuDeviceGraphMemTrim(0));
}

UNDER_PRESSURE(a_full_cache_yields_during_a_relaxed_capture, "")
{
    CUgraph graph = NULL;
    OK(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    CUdeviceptr block = device_block(WANTED);
    OK(cuStreamEndCapture(gpu.stream, &graph));
    OK(cuGraphDestroy(graph));
    OK(cuMemFree(block));
}

CASE(a_full_cache_yields_to_another_context, "whole-device")
{
    CUcontext other = second_context()->ctx;
    CUmemGenericAllocationHandle ballast = squeeze();
    OK(cuCtxSetCurrent(other));
    OK(cuMemFree(device_block(WANTED)));
    OK(cuMemRelease(ballast));
}

CASE(cached_pinned_memory_yields_to_a_larger_request, "simulated SIMGPU_PINNED=100M")
{
    void *block = NULL;
    OK(cuMemHostAlloc(&block, 64 * MIB, CU_MEMHOSTALLOC_PORTABLE));
    OK(cuMemFreeHost(block));
    OK(cuMemFreeHost(pinned_block(90 * MIB)));
}

CASE(cached_memory_counts_as_free, "whole-device")
{
    uint64_t before = free_bytes();
    warm_cache(CACHED_BLOCK, CACHED_BLOCKS);
    EXPECT_EQ(free_bytes(), before);
}

/* The driver packs small blocks into pages, and a page with a live block in it can't go back. */
CASE(the_free_bytes_are_what_releasing_a_cache_of_small_blocks_leaves, "simulated shim")
{
    enum { ROUNDS = 30, SLOTS = 200 };
    CUdeviceptr blocks[SLOTS] = {0};
    unsigned seed = 1;
    for (int round = 0; round < ROUNDS; round++) {
        for (int step = 0; step < SLOTS; step++) {
            CUdeviceptr *block = &blocks[rand_r(&seed) % SLOTS];
            OK(cuMemFree(*block));
            *block = round % 3 == 2 ? 0 : device_block((1 + rand_r(&seed) % 12) * 100 * KIB);
        }
        uint64_t told = free_bytes();
        mempool_trim();
        EXPECT_EQ(told, free_bytes());
    }
    for (int slot = 0; slot < SLOTS; slot++)
        OK(cuMemFree(blocks[slot]));
}

CASE(a_program_gets_what_it_was_told_is_free, "whole-device")
{
    warm_cache(CACHED_BLOCK, CACHED_BLOCKS);
    OK(cuMemFree(device_block(free_bytes() - LEFT_BYTES)));
}

CASE(a_failed_request_leaves_live_blocks_alone, "")
{
    CUdeviceptr block = device_block(BLOCK), other;
    warm_cache(BLOCK, 2);
    OK(cuMemsetD32(block, OLD_WORD, BLOCK / sizeof(uint32_t)));
    EXPECT_EQ(cuMemAlloc(&other, 2 * total_bytes()), CUDA_ERROR_OUT_OF_MEMORY);
    expect_filled(block, BLOCK, OLD_WORD);
    OK(cuMemFree(block));
}

CASE(a_program_that_never_frees_takes_what_the_driver_would, "own-process whole-device")
{
    const size_t sizes[] = {MIB + 1, 3 * MIB, 9 * MIB, 9 * MIB, 67 * MIB, 301 * MIB};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        uint64_t before = free_bytes();
        OK(__real_cuMemAlloc_v2(&(CUdeviceptr){0}, sizes[i]));
        EXPECT_EQ(before - free_bytes(), round_up(sizes[i], 2 * MIB));
    }
}

/* Just over a size class, and a quarter of what is cached: the worst cases for rounding. */
CASE(what_fits_with_one_percent_to_spare_still_fits, "whole-device")
{
    enum { MAX_BLOCKS = 1024 };
    static CUdeviceptr blocks[MAX_BLOCKS];
    const size_t size = 258 * MIB;
    uint64_t count = min_u64((free_bytes() - total_bytes() / 100) / size, MAX_BLOCKS);
    warm_cache(GIB, 8);
    warm_cache(size, 1);
    for (uint64_t i = 0; i < count; i++)
        blocks[i] = device_block(size);
    for (uint64_t i = 0; i < count; i++)
        OK(cuMemFree(blocks[i]));
}

/* Rule 4. What isn't asked for leaves room for the neighbour's context. */
UNDER_PRESSURE(after_a_trim_a_neighbour_can_take_the_memory, "SIMGPU_SHARED=devices")
{
    mempool_trim();
    struct peer peer = peer_start(false);
    PEER(peer, PEER_ALLOC, .size = CACHED_BLOCKS * CACHED_BLOCK / 2);
    peer_stop(peer);
}
