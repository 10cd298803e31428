/* Rule 6: blocks belong to a context and die with it. */
#include <pthread.h>

#include "tests/shim/conformance/support/case.h"
#include "tests/simgpu/simgpu.h"

static void leave_blocks_behind(void)
{
    device_block(BLOCK);
    pinned_block(BLOCK);
    warm_cache(BLOCK, 2);
    warm_cache(KIB, 2);
    OK(cuMemFreeHost(pinned_block(BLOCK)));
}

static void expect_new_blocks_work(void)
{
    CUcontext current = NULL, owner = NULL;
    CUdeviceptr large = device_block(BLOCK), small = device_block(KIB);
    void *pinned = pinned_block(BLOCK);
    expect_usable(large + BLOCK - KIB, KIB);
    expect_usable(small, KIB);
    expect_usable((uintptr_t)pinned + BLOCK - KIB, KIB);
    OK(cuCtxGetCurrent(&current));
    OK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, large));
    EXPECT_EQ(owner, current);
    OK(cuMemFree(large));
    OK(cuMemFree(small));
    OK(cuMemFreeHost(pinned));
}

static bool primary_is_active(void)
{
    int active = 0;
    OK(cuDevicePrimaryCtxGetState(0, &(unsigned){0}, &active));
    return active;
}

CASE(blocks_die_with_a_reset, "")
{
    CUdeviceptr survivor = device_block(16 * BLOCK), block;
    leave_blocks_behind();
    OK(cuDevicePrimaryCtxReset(0));
    EXPECT_EQ(cuMemAlloc(&block, BLOCK), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    gpu = gpu_open_primary(0);
    OK(cuDevicePrimaryCtxRelease(0)); /* a reset leaves the earlier retain */
    EXPECT_EQ(cuMemFree(survivor), CUDA_ERROR_INVALID_VALUE);
    expect_new_blocks_work();
}

CASE(blocks_die_with_the_last_release, "")
{
    leave_blocks_behind();
    OK(cuDevicePrimaryCtxRelease(0));
    EXPECT(!primary_is_active());
    gpu = gpu_open_primary(0);
    expect_new_blocks_work();
}

CASE(blocks_die_with_a_green_context_that_held_the_last_reference, "simulated")
{
    CUgreenCtx green = NULL;
    OK(cuGreenCtxCreate(&green, NULL, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    leave_blocks_behind();
    OK(cuDevicePrimaryCtxRelease(0));
    EXPECT(primary_is_active());
    OK(cuGreenCtxDestroy(green));
    EXPECT(!primary_is_active());
    gpu = gpu_open_primary(0);
    expect_new_blocks_work();
}

CASE(blocks_outlive_a_release_that_is_not_the_last, "")
{
    CUcontext again;
    OK(cuDevicePrimaryCtxRetain(&again, 0));
    CUdeviceptr block = device_block(BLOCK);
    expect_usable(block, BLOCK);
    OK(cuDevicePrimaryCtxRelease(0));
    expect_filled(block, BLOCK, NEW_WORD);
    OK(cuMemFree(block));
    EXPECT_EQ(cuMemFree(block), CUDA_ERROR_INVALID_VALUE);
}

static void *use_contexts(void *rounds)
{
    for (int i = 0; i < *(int *)rounds; i++) {
        CUcontext ctx = NULL;
        OK(cuCtxCreate_v2(&ctx, 0, 0));
        expect_new_blocks_work();
        leave_blocks_behind();
        OK(cuCtxDestroy(ctx));
    }
    return NULL;
}

CASE(blocks_die_with_a_destroyed_context, "")
{
    use_contexts(&(int){2});
}

CASE(contexts_come_and_go_on_many_threads, "simulated SIMGPU_MEMORY=4G")
{
    pthread_t threads[8];
    int rounds = 3;
    uint64_t before = driver_bytes(0) + driver_bytes(SIMGPU_HOST);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        EXPECT_EQ(pthread_create(&threads[i], NULL, use_contexts, &rounds), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    EXPECT_EQ(driver_bytes(0) + driver_bytes(SIMGPU_HOST), before);
}

CASE(a_dead_contexts_cache_is_not_counted_as_free, "simulated")
{
    uint64_t before = free_bytes();
    use_contexts(&(int){1});
    EXPECT_EQ(free_bytes(), before);
}

CASE(a_failed_destroy_leaves_the_blocks, "simulated")
{
    CUcontext ctx = gpu_create(0).ctx;
    CUdeviceptr block = device_block(100);
    driver_fail("cuCtxDestroy", 1, CUDA_ERROR_UNKNOWN);
    EXPECT_EQ(cuCtxDestroy(ctx), CUDA_ERROR_UNKNOWN);
    expect_usable(block, 100);
    OK(cuMemFree(block));
    OK(cuCtxDestroy(ctx));
}

static void destroy_context(void *ctx)
{
    OK(cuCtxDestroy(ctx));
}

CASE(a_context_destroyed_elsewhere_serves_no_more_blocks, "simulated")
{
    CUdeviceptr block;
    CUcontext ctx = gpu_create(0).ctx;
    warm_cache(BLOCK, 1);
    on_another_thread(destroy_context, ctx);
    EXPECT_EQ(cuMemAlloc(&block, BLOCK), CUDA_ERROR_CONTEXT_IS_DESTROYED);
}

CASE(a_reset_clears_a_kernel_fault, "simulated")
{
    CUdeviceptr block = device_block(BLOCK);
    OK(launch_fault(&gpu.kernels, gpu.stream));
    EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
    cuMemFree(block);
    OK(cuDevicePrimaryCtxReset(0));
    gpu = gpu_open_primary(0);
    expect_new_blocks_work();
}

CASE(contexts_do_not_share_blocks, "")
{
    warm_cache(BLOCK, 2);
    OK(cuCtxSetCurrent(second_context()->ctx));
    expect_new_blocks_work();
}

CASE(a_block_freed_from_another_device_stays_with_its_own, TWO_DEVICES)
{
    CUdeviceptr block = device_block(BLOCK);
    gpu_open_primary(1);
    OK(cuMemFree(block));
    expect_new_blocks_work();
}
