/* Rule 1: return codes, alignment and pitch are the driver's. */
#include "tests/shim/conformance/support/case.h"

enum { ALIGNMENT = 512, SMALL = 100 };

CASE(size_zero_is_invalid, "")
{
    CUdeviceptr block;
    warm_cache(1, 1);
    EXPECT_EQ(cuMemAlloc(&block, 0), CUDA_ERROR_INVALID_VALUE);
}

CASE(pinned_size_zero_gives_null, "")
{
    void *block = NULL;
    OK(cuMemFreeHost(pinned_block(1)));
    OK(cuMemHostAlloc(&block, 0, 0));
    EXPECT_EQ(block, NULL);
}

CASE(null_out_pointer_is_invalid, "")
{
    warm_cache(BLOCK, 1);
    EXPECT_EQ(cuMemAlloc(NULL, BLOCK), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(cuMemHostAlloc(NULL, BLOCK, 0), CUDA_ERROR_INVALID_VALUE);
}

CASE(freeing_null_succeeds, "")
{
    OK(cuMemFree(0));
    OK(cuMemFreeHost(NULL));
}

CASE(freeing_an_interior_pointer_is_invalid, "")
{
    CUdeviceptr block = device_block(BLOCK);
    EXPECT_EQ(cuMemFree(block + ALIGNMENT), CUDA_ERROR_INVALID_VALUE);
    expect_usable(block, BLOCK);
    OK(cuMemFree(block));
}

CASE(double_free_is_invalid_and_harms_nobody, "")
{
    CUdeviceptr block = device_block(BLOCK);
    OK(cuMemFree(block));
    EXPECT_EQ(cuMemFree(block), CUDA_ERROR_INVALID_VALUE);

    CUdeviceptr first = device_block(BLOCK), second = device_block(BLOCK);
    EXPECT(first != second);
    expect_usable(first, BLOCK);
    OK(cuMemFree(first));
    OK(cuMemFree(second));
}

CASE(pinned_double_free_is_invalid, "")
{
    void *block = pinned_block(BLOCK);
    OK(cuMemFreeHost(block));
    EXPECT_EQ(cuMemFreeHost(block), CUDA_ERROR_INVALID_VALUE);
}

CASE(freeing_device_memory_as_pinned_is_invalid, "")
{
    CUdeviceptr block = device_block(BLOCK);
    EXPECT_EQ(cuMemFreeHost((void *)block), CUDA_ERROR_INVALID_VALUE);
    OK(cuMemFree(block));
}

CASE(freeing_a_stranger_is_invalid, "")
{
    static char stranger;
    EXPECT_EQ(cuMemFree((uintptr_t)&stranger), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(cuMemFreeHost(&stranger), CUDA_ERROR_INVALID_VALUE);
}

CASE(huge_sizes_are_out_of_memory, "")
{
    const size_t sizes[] = {1024 * GIB, SIZE_MAX / 2, SIZE_MAX};
    warm_cache(1, 1); /* what a size would match if rounding wrapped */
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        CUdeviceptr block;
        EXPECT_EQ(cuMemAlloc(&block, sizes[i]), CUDA_ERROR_OUT_OF_MEMORY);
    }
}

CASE(running_out_of_memory_clears_the_pointer, "")
{
    CUdeviceptr block = 1;
    void *pinned = &block;
    EXPECT_EQ(cuMemAlloc(&block, 4096 * GIB), CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT_EQ(block, 0);
    EXPECT_EQ(cuMemHostAlloc(&pinned, UINT64_C(1) << 55, 0), CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT_EQ((uintptr_t)pinned, 0);
}

CASE(without_a_context_alloc_fails_and_free_works, "")
{
    warm_cache(BLOCK, 2);
    CUdeviceptr block = device_block(BLOCK), other;
    OK(cuCtxSetCurrent(NULL));
    EXPECT_EQ(cuMemAlloc(&other, BLOCK), CUDA_ERROR_INVALID_CONTEXT);
    OK(cuMemFree(block));

    CUcontext current = gpu.ctx;
    OK(cuCtxGetCurrent(&current));
    EXPECT_EQ(current, NULL);
}

CASE(after_a_kernel_fault_alloc_and_free_report_it, "own-process")
{
    warm_cache(BLOCK, 2);
    CUdeviceptr block = device_block(BLOCK), other;
    OK(launch_fault(&gpu.kernels, gpu.stream));
    EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
    EXPECT_EQ(cuMemAlloc(&other, BLOCK), CUDA_ERROR_ILLEGAL_ADDRESS);
    EXPECT_EQ(cuMemFree(block), CUDA_ERROR_ILLEGAL_ADDRESS);
}

CASE(a_free_is_the_first_to_report_a_kernel_fault, "own-process")
{
    warm_cache(BLOCK, 2);
    CUdeviceptr block = device_block(BLOCK), other;
    OK(launch_fault(&gpu.kernels, gpu.stream));
    EXPECT_EQ(cuMemFree(block), CUDA_ERROR_ILLEGAL_ADDRESS);
    EXPECT_EQ(cuMemAlloc(&other, BLOCK), CUDA_ERROR_ILLEGAL_ADDRESS);
}

CASE(a_fault_seen_by_a_stream_wait_fails_the_next_alloc, "own-process")
{
    CUdeviceptr block;
    warm_cache(BLOCK, 1);
    OK(launch_fault(&gpu.kernels, gpu.stream));
    EXPECT_EQ(cuStreamSynchronize(gpu.stream), CUDA_ERROR_ILLEGAL_ADDRESS);
    EXPECT_EQ(cuMemAlloc(&block, BLOCK), CUDA_ERROR_ILLEGAL_ADDRESS);
}

CASE(address_range_is_what_was_asked_for, "")
{
    const size_t sizes[] = {SMALL, 3 * MIB + 1};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        warm_cache(2 * sizes[i], 1);
        CUdeviceptr block = device_block(sizes[i]), base = 0;
        size_t size = 0;
        OK(cuMemGetAddressRange(&base, &size, block + sizes[i] - 1));
        EXPECT_EQ(base, block);
        EXPECT_EQ(size, sizes[i]);
        OK(cuMemFree(block));
    }
}

CASE(pointer_attributes_describe_the_block, "")
{
    warm_cache(SMALL, 1);
    CUdeviceptr block = device_block(SMALL), base = 0;
    CUcontext ctx = NULL;
    size_t size = 0;
    unsigned type = 0;
    OK(cuPointerGetAttribute(&size, CU_POINTER_ATTRIBUTE_RANGE_SIZE, block + 1));
    EXPECT_EQ(size, SMALL);

    CUpointer_attribute attributes[] = {
        CU_POINTER_ATTRIBUTE_CONTEXT, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    OK(cuPointerGetAttributes(4, attributes, (void *[]){&ctx, &type, &base, &size}, block + 1));
    EXPECT_EQ(ctx, gpu.ctx);
    EXPECT_EQ(type, CU_MEMORYTYPE_DEVICE);
    EXPECT_EQ(base, block);
    EXPECT_EQ(size, SMALL);
    OK(cuMemFree(block));
}

CASE(a_copy_past_the_end_is_invalid, "")
{
    char bytes[SMALL + 1] = {0};
    CUdeviceptr block = device_block(SMALL);
    OK(cuMemcpyHtoD(block, bytes, SMALL));
    EXPECT_EQ(cuMemcpyHtoD(block, bytes, SMALL + 1), CUDA_ERROR_INVALID_VALUE);
    OK(cuMemFree(block));
}

CASE(blocks_are_aligned_and_apart, "")
{
    const size_t sizes[] = {4, 100, 512, 516, 4100, 70000, MIB, MIB + 4, 3 * MIB, 5 * MIB + 4};
    CUdeviceptr blocks[COUNT_OF(sizes)];
    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            blocks[i] = device_block(sizes[i]);
            EXPECT_EQ(blocks[i] % ALIGNMENT, 0);
            OK(cuMemsetD32(blocks[i], i, sizes[i] / sizeof(uint32_t)));
        }
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            expect_filled(blocks[i], sizes[i], i);
            OK(cuMemFree(blocks[i]));
        }
    }
}

CASE(pitch_is_the_width_rounded_up_to_512, "")
{
    enum { ROWS = 7 };
    const size_t widths[] = {4, 512, 516, 100000, 4, 516};
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        CUdeviceptr block = 0;
        size_t pitch = 0;
        OK(cuMemAllocPitch(&block, &pitch, widths[i], ROWS, 4));
        EXPECT_EQ(pitch, round_up(widths[i], ALIGNMENT));
        expect_usable(block, pitch * ROWS);
        OK(cuMemFree(block));
    }
}

CASE(bad_pitch_arguments_are_invalid, "")
{
    CUdeviceptr block;
    size_t pitch;
    warm_cache(ALIGNMENT, 1);
    EXPECT_EQ(cuMemAllocPitch(&block, &pitch, 64, 1, 3), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(cuMemAllocPitch(&block, &pitch, 0, 1, 4), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(cuMemAllocPitch(&block, &pitch, 64, 0, 4), CUDA_ERROR_INVALID_VALUE);
}

CASE(pinned_blocks_keep_their_flags, "")
{
    /* The driver may report a small block as portable or not, whatever was asked. */
    const unsigned told = CU_MEMHOSTALLOC_WRITECOMBINED;
    const unsigned choices[] = {CU_MEMHOSTALLOC_WRITECOMBINED, 0, CU_MEMHOSTALLOC_PORTABLE, 0};
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        void *block = NULL;
        unsigned flags = 0;
        OK(cuMemHostAlloc(&block, MIB, choices[i]));
        OK(cuMemHostGetFlags(&flags, block));
        EXPECT_EQ(flags & told, choices[i] & told);
        OK(cuMemFreeHost(block));
    }
    void *block;
    EXPECT_EQ(cuMemHostAlloc(&block, MIB, 0x100), CUDA_ERROR_INVALID_VALUE);
}

CASE(a_block_can_be_freed_on_a_stream, "")
{
    warm_cache(BLOCK, 1);
    CUdeviceptr block = device_block(BLOCK);
    OK(launch_fill(&gpu.kernels, gpu.stream, block, KIB, OLD_WORD, SLOW_NS));
    OK(cuMemFreeAsync(block, gpu.stream));

    CUdeviceptr next = device_block(BLOCK);
    OK(launch_fill(&gpu.kernels, gpu.other_stream, next, KIB, NEW_WORD, 0));
    OK(cuCtxSynchronize());
    expect_filled(next, KIB, NEW_WORD);
    OK(cuMemFree(next));
}

CASE(a_large_new_block_reads_zero, "")
{
    CUdeviceptr block = device_block(BLOCK);
    expect_usable(block, BLOCK);
    OK(cuMemFree(block));
    block = device_block(BLOCK);
    expect_filled(block, BLOCK, 0);
    OK(cuMemFree(block));
}

/* Rule 13. The neighbour keeps the driver's page from going back to the device. */
CASE(a_small_block_is_not_cleared, "")
{
    CUdeviceptr neighbour = device_block(KIB), block = device_block(KIB), old = block;
    expect_usable(block, KIB);
    int tries = 0;
    do { /* a pool may put off reusing a block */
        OK(cuMemFree(block));
        block = device_block(KIB);
    } while (block != old && ++tries < 100);
    EXPECT_EQ(block, old);
    expect_filled(block, KIB, NEW_WORD);
    OK(cuMemFree(block));
    OK(cuMemFree(neighbour));
}

CASE(a_driver_error_reaches_the_program, "simulated")
{
    CUdeviceptr block;
    driver_fail("cuMemAlloc", 1, CUDA_ERROR_ECC_UNCORRECTABLE);
    driver_fail("cuMemCreate", 1, CUDA_ERROR_ECC_UNCORRECTABLE);
    EXPECT_EQ(cuMemAlloc(&block, BLOCK), CUDA_ERROR_ECC_UNCORRECTABLE);
    driver_fail("cuMemAlloc", 0, CUDA_SUCCESS);
    driver_fail("cuMemCreate", 0, CUDA_SUCCESS);
    OK(cuMemFree(device_block(BLOCK)));
}
