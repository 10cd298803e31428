/* The kinds of memory that no pool keeps, which pass through to the driver. */
#include <stdlib.h>

#include "tests/shim/conformance/support/case.h"

struct mapping {
    CUmemGenericAllocationHandle handle;
    CUdeviceptr addr; /* with room to map the handle twice */
};

static struct mapping reserve_and_create(void)
{
    struct mapping made = {0};
    CUmemAllocationProp properties = physical_on_device();
    OK(cuMemAddressReserve(&made.addr, 2 * BLOCK, 0, 0, 0));
    OK(cuMemCreate(&made.handle, BLOCK, &properties, 0));
    return made;
}

static void unmap_and_release(struct mapping mapping, size_t mapped_size)
{
    OK(cuMemUnmap(mapping.addr, mapped_size));
    OK(cuMemRelease(mapping.handle));
    OK(cuMemAddressFree(mapping.addr, 2 * BLOCK));
}

CASE(two_mappings_of_a_handle_are_the_same_bytes, "")
{
    struct mapping mapping = reserve_and_create();
    OK(cuMemMap(mapping.addr, BLOCK, 0, mapping.handle, 0));
    OK(cuMemMap(mapping.addr + BLOCK, BLOCK, 0, mapping.handle, 0));
    grant_access(mapping.addr, 2 * BLOCK);
    expect_usable(mapping.addr, BLOCK);
    expect_filled(mapping.addr + BLOCK, BLOCK, NEW_WORD);
    unmap_and_release(mapping, 2 * BLOCK);
}

CASE(a_handle_is_mapped_whole_once_per_address_and_has_no_ipc_handle, "")
{
    struct mapping mapping = reserve_and_create();
    EXPECT_EQ(cuMemMap(mapping.addr, BLOCK / 2, 0, mapping.handle, 0), CUDA_ERROR_NOT_SUPPORTED);
    OK(cuMemMap(mapping.addr, BLOCK, 0, mapping.handle, 0));
    EXPECT_EQ(cuMemMap(mapping.addr, BLOCK, 0, mapping.handle, 0), CUDA_ERROR_INVALID_VALUE);
    grant_access(mapping.addr, BLOCK);
    EXPECT_EQ(cuIpcGetMemHandle(&(CUipcMemHandle){0}, mapping.addr), CUDA_ERROR_INVALID_VALUE);
    unmap_and_release(mapping, BLOCK);
}

CASE(mapping_and_unmapping_do_not_wait, "")
{
    struct mapping mapping = reserve_and_create();
    start_persistent_kernel();
    OK(cuMemMap(mapping.addr, BLOCK, 0, mapping.handle, 0));
    OK(cuMemUnmap(mapping.addr, BLOCK));
    OK(cuMemMap(mapping.addr, BLOCK, 0, mapping.handle, 0));
    stop_persistent_kernel();
    unmap_and_release(mapping, BLOCK);
}

CASE(a_released_handle_lives_while_it_is_mapped, "")
{
    struct mapping mapping = reserve_and_create();
    OK(cuMemMap(mapping.addr, BLOCK, 0, mapping.handle, 0));
    OK(cuMemRelease(mapping.handle));
    grant_access(mapping.addr, BLOCK);
    expect_usable(mapping.addr, BLOCK);
    OK(cuMemRetainAllocationHandle(&mapping.handle, (void *)mapping.addr));
    unmap_and_release(mapping, BLOCK);
}

CASE(the_drivers_pool_works_and_its_blocks_may_be_freed_either_way, "")
{
    CUmemoryPool pool = NULL;
    CUdeviceptr first = 0, second = 0;
    uint64_t reserved = 0;
    OK(cuDeviceGetDefaultMemPool(&pool, 0));
    OK(cuMemAllocAsync(&first, BLOCK, gpu.stream));
    OK(cuMemAllocFromPoolAsync(&second, BLOCK, pool, gpu.stream));
    OK(cuStreamSynchronize(gpu.stream));
    expect_usable(first, BLOCK);
    OK(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved));
    EXPECT_AT_MOST(2 * BLOCK, reserved);
    OK(cuMemFree(first));
    OK(cuMemFreeAsync(second, gpu.stream));
    OK(cuStreamSynchronize(gpu.stream));
}

CASE(managed_memory_is_shared_with_the_host, "")
{
    CUdeviceptr block = 0;
    OK(cuMemAllocManaged(&block, BLOCK, CU_MEM_ATTACH_GLOBAL));
    OK(launch_fill(&gpu.kernels, gpu.stream, block, KIB, NEW_WORD, 0));
    OK(cuStreamSynchronize(gpu.stream));
    EXPECT(block && *(uint32_t *)block == NEW_WORD);
    OK(cuMemFree(block));

    unsigned managed = 0;
    block = device_block(BLOCK);
    OK(cuPointerGetAttribute(&managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, block));
    EXPECT(!managed);
    OK(cuMemFree(block));
}

CASE(host_memory_is_registered_once, "")
{
    void *memory = aligned_alloc(64 * KIB, MIB);
    OK(cuMemHostRegister(memory, MIB, 0));
    EXPECT_EQ(cuMemHostRegister(memory, MIB, 0), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    OK(cuMemHostUnregister(memory));
    EXPECT_EQ(cuMemHostUnregister(memory), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
    free(memory);
}

CASE(arrays_come_and_go, "")
{
    CUDA_ARRAY3D_DESCRIPTOR shape = {256, 256, 16, CU_AD_FORMAT_FLOAT, 1, 0};
    CUarray array = NULL;
    CUmipmappedArray pyramid = NULL;
    OK(cuArray3DCreate(&array, &shape));
    OK(cuMipmappedArrayCreate(&pyramid, &shape, 3));
    OK(cuArrayDestroy(array));
    OK(cuMipmappedArrayDestroy(pyramid));
}

CASE(look_ups_of_unknown_calls_get_the_drivers_answer, "")
{
    const char *const names[] = {"", "cuNoSuchCall", "cuMemAlloc_v2"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        void *function = &function;
        CUdriverProcAddressQueryResult result = CU_GET_PROC_ADDRESS_SUCCESS;
        OK(cuGetProcAddress(names[i], &function, 12000, 0, &result));
        EXPECT_EQ(function, NULL);
        EXPECT_EQ(result, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
    }
}

CASE(an_event_that_is_not_measured_costs_no_other_driver_call, "auto simulated MEMPOOL_IDLE=never")
{
    uint64_t calls = 0;
    for (int round = 0; round < 2; round++) {
        CUevent event;
        calls = driver_calls(NULL);
        OK(cuEventCreate(&event, 0));
        OK(cuEventDestroy(event));
    }
    EXPECT_EQ(driver_calls(NULL) - calls, 2);
}
