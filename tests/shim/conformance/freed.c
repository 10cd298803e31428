/* Rule 1: a freed block is unknown to every query, although a pool has cached it. */
#include "tests/shim/conformance/support/case.h"

static const size_t sizes[] = {KIB, BLOCK};

static void expect_unknown(CUdeviceptr addr)
{
    unsigned type = CU_MEMORYTYPE_DEVICE, synchronous = 1;
    CUcontext ctx = gpu.ctx;
    EXPECT_EQ(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, addr),
              CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(cuPointerSetAttribute(&synchronous, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, addr),
              CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(cuMemGetAddressRange(NULL, &(size_t){0}, addr), CUDA_ERROR_NOT_FOUND);
    EXPECT_EQ(cuIpcGetMemHandle(&(CUipcMemHandle){0}, addr), CUDA_ERROR_INVALID_VALUE);

    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                        CU_POINTER_ATTRIBUTE_CONTEXT};
    OK(cuPointerGetAttributes(COUNT_OF(attributes), attributes, (void *[]){&type, &ctx}, addr));
    EXPECT_EQ(type, 0);
    EXPECT_EQ(ctx, NULL);
}

CASE(a_freed_block_is_unknown_to_queries, "")
{
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        warm_cache(sizes[i], 1);
        CUdeviceptr block = device_block(sizes[i]), last = block + sizes[i] - 1;
        OK(cuPointerGetAttribute(&(unsigned){0}, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, last));
        OK(cuMemFree(block));
        expect_unknown(block);
        expect_unknown(last);
    }
}

static void expect_pinned_queries(char *addr, CUresult status)
{
    EXPECT_EQ(cuMemHostGetFlags(&(unsigned){0}, addr), status);
    EXPECT_EQ(cuMemHostGetDevicePointer(&(CUdeviceptr){0}, addr, 0), status);
}

CASE(a_freed_pinned_block_is_unknown_to_queries, "")
{
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        OK(cuMemFreeHost(pinned_block(sizes[i])));
        char *block = pinned_block(sizes[i]), *last = block + sizes[i] - 1;
        expect_pinned_queries(block, CUDA_SUCCESS);
        expect_pinned_queries(last, CUDA_SUCCESS);
        OK(cuMemFreeHost(block));
        expect_pinned_queries(block, CUDA_ERROR_INVALID_VALUE);
        expect_pinned_queries(last, CUDA_ERROR_INVALID_VALUE);
        expect_unknown((uintptr_t)block);
    }
}
