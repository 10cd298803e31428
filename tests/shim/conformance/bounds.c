/* Rules 3 and 4: the cache is bounded, and neighbours get memory back. Also the options that bound
 * or fill memory. */
#include "tests/shim/conformance/support/case.h"
#include "tests/simgpu/simgpu.h"

#define NEVER_IDLE "MEMPOOL_IDLE=never"

static uint64_t driver_allocations(void)
{
    return driver_calls("cuMemAlloc") + driver_calls("cuMemAllocPitch") +
           driver_calls("cuMemCreate") + driver_calls("cuMemHostAlloc") +
           driver_calls("cuMemAllocHost");
}

/* Without this, every other case could pass with no pool at work. */
CASE(a_loop_is_served_without_the_driver, "simulated pool " NEVER_IDLE)
{
    uint64_t warm = 0;
    for (int round = 0; round < 10; round++) {
        CUdeviceptr rows = 0;
        OK(cuMemAllocPitch(&rows, &(size_t){0}, 1000, 1000, 4));
        OK(cuMemFree(rows));
        OK(cuMemFree(device_block(BLOCK)));
        OK(cuMemFreeHost(pinned_block(BLOCK)));
        warm = round == 2 ? driver_allocations() : warm;
    }
    EXPECT_EQ(driver_allocations(), warm);
}

CASE(held_memory_stays_near_the_peak_in_use, "simulated " NEVER_IDLE)
{
    uint64_t before = driver_bytes(0), slack = total_bytes() / 100;
    for (uint64_t size = 10 * MIB; size < 4 * GIB; size += size / 8) {
        warm_cache(size, 1);
        EXPECT_AT_MOST(driver_bytes(0) - before, size + max_u64(size / 2, 256 * MIB) + slack);
    }
}

CASE(the_cache_leaves_the_reserve_free, "simulated SIMGPU_MEMORY=2G " NEVER_IDLE)
{
    warm_cache(32 * MIB, 63);
    EXPECT_AT_MOST(driver_bytes(0), total_bytes() / 100 * 95);
}

CASE(the_reserve_can_be_raised, "simulated SIMGPU_MEMORY=2G MEMPOOL_RESERVE=50 " NEVER_IDLE)
{
    warm_cache(32 * MIB, 63);
    EXPECT_AT_MOST(driver_bytes(0), total_bytes() / 2);
}

CASE(cached_pinned_memory_is_bounded, "simulated " NEVER_IDLE)
{
    void *blocks[32];
    uint64_t before = driver_bytes(SIMGPU_HOST);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        OK(cuMemHostAlloc(&blocks[i], 32 * MIB, i % 4));
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        OK(cuMemFreeHost(blocks[i]));
    EXPECT_AT_MOST(driver_bytes(SIMGPU_HOST) - before, 256 * MIB);
}

CASE(idle_blocks_go_back_at_the_next_free, "simulated " OLD_IDLE)
{
    uint64_t before = driver_bytes(0);
    warm_cache(16 * MIB, 8);
    sleep_ns(PAST_IDLE_NS);
    OK(cuMemFree(device_block(2 * MIB)));
    EXPECT_AT_MOST(driver_bytes(0) - before, 2 * MIB);
}

CASE(idle_blocks_go_back_at_the_next_synchronise, "simulated " OLD_IDLE)
{
    uint64_t before = driver_bytes(0);
    warm_cache(16 * MIB, 8);
    sleep_ns(PAST_IDLE_NS);
    OK(cuCtxSynchronize());
    EXPECT_EQ(driver_bytes(0), before);
}

/* As the frees of PyTorch's empty_cache() do. */
CASE(idle_blocks_go_back_at_a_free_that_bypasses_the_pool, "simulated " OLD_IDLE)
{
    uint64_t before = driver_bytes(0);
    CUdeviceptr block = device_block(BLOCK);
    OK(cuIpcGetMemHandle(&(CUipcMemHandle){0}, block));
    warm_cache(BLOCK, 8);
    sleep_ns(PAST_IDLE_NS);
    OK(cuMemFree(block));
    EXPECT_EQ(driver_bytes(0), before);
}

CASE(a_long_lived_block_goes_back_when_freed, "simulated " OLD_IDLE)
{
    uint64_t before = driver_bytes(0);
    CUdeviceptr block = device_block(16 * MIB);
    sleep_ns(PAST_IDLE_NS);
    OK(cuMemFree(block));
    EXPECT_EQ(driver_bytes(0), before);
}

CASE(a_large_one_off_block_goes_back_when_freed, "simulated")
{
    uint64_t before = driver_bytes(0);
    OK(cuMemFree(device_block(10 * GIB)));
    EXPECT_EQ(driver_bytes(0), before);
}

CASE(a_trim_returns_everything, TWO_DEVICES)
{
    gpu_open_primary(1);
    mempool_trim();
    uint64_t before = driver_bytes(0) + driver_bytes(1) + driver_bytes(SIMGPU_HOST);
    warm_cache(KIB, 4);
    OK(cuCtxSetCurrent(gpu.ctx));
    warm_cache(BLOCK, 4);
    OK(cuMemFreeHost(pinned_block(BLOCK)));
    OK(cuCtxSetCurrent(NULL));
    mempool_trim();
    EXPECT_EQ(driver_bytes(0) + driver_bytes(1) + driver_bytes(SIMGPU_HOST), before);
}

#define LIMITED "shim own-process MEMPOOL_LIMIT=1G"

CASE(the_limit_caps_device_memory_and_shows_in_the_info, LIMITED)
{
    EXPECT_EQ(total_bytes(), GIB);
    warm_cache(64 * MIB, 8);
    CUdeviceptr block = device_block(768 * MIB), other;
    EXPECT_AT_MOST(free_bytes(), 256 * MIB);
    EXPECT_EQ(cuMemAlloc(&other, 512 * MIB), CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT_EQ(cuMemAllocAsync(&other, 512 * MIB, gpu.stream), CUDA_ERROR_OUT_OF_MEMORY);
    CUmemAllocationProp properties = physical_on_device();
    EXPECT_EQ(cuMemCreate(&other, 512 * MIB, &properties, 0), CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuMemFree(block));
    OK(cuMemFree(device_block(512 * MIB)));
}

CASE(the_limit_is_per_device, LIMITED " " TWO_DEVICES)
{
    device_block(768 * MIB);
    gpu_open_primary(1);
    device_block(768 * MIB);
}

/* The fill must be over, or ordered, before work on any stream reads the block. */
static void expect_reused_blocks_hold(uint32_t word)
{
    CUdeviceptr copy = device_block(KIB);
    for (int round = 0; round < 3; round++) {
        CUdeviceptr block = device_block(BLOCK);
        OK(launch_copy(&gpu.kernels, gpu.stream, copy, block + BLOCK - KIB, KIB, 0));
        OK(cuStreamSynchronize(gpu.stream));
        expect_filled(copy, KIB, word);
        expect_usable(block, BLOCK);
        OK(cuMemFree(block));

        uint32_t *pinned = pinned_block(KIB);
        EXPECT_EQ(*pinned, word);
        *pinned = NEW_WORD;
        OK(cuMemFreeHost(pinned));
    }
}

CASE(fill_zero_clears_every_block, "shim own-process MEMPOOL_FILL=zero")
{
    expect_reused_blocks_hold(0);
}

CASE(fill_poison_marks_every_block, "shim own-process MEMPOOL_FILL=poison")
{
    expect_reused_blocks_hold(UINT32_MAX);
}

CASE(a_slow_fill_never_overwrites_the_new_owner, "shim simulated MEMPOOL_FILL=poison")
{
    CUdeviceptr copy = device_block(KIB);
    OK(launch_fill(&gpu.kernels, CU_STREAM_LEGACY, copy, KIB, 0, SLOW_NS));
    CUdeviceptr block = device_block(BLOCK);
    OK(launch_fill(&gpu.kernels, gpu.stream, block, KIB, NEW_WORD, 0));
    OK(cuCtxSynchronize());
    expect_filled(block, KIB, NEW_WORD);
}
