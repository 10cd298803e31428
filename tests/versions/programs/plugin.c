/* A pluggable allocator for torch.cuda.MemPool that maps virtual memory, as vLLM's does. It serves
 * one segment. */
#include <cuda.h>

static CUmemGenericAllocationHandle handle;
static size_t segment_bytes;

static void back(CUdeviceptr addr)
{
    CUmemAllocationProp on_device = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                     .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    cuMemCreate(&handle, segment_bytes, &on_device, 0);
    cuMemMap(addr, segment_bytes, 0, handle, 0);
}

CUdeviceptr plugin_alloc(size_t size)
{
    CUdeviceptr addr = 0;
    segment_bytes = size;
    cuMemAddressReserve(&addr, size, 0, 0, 0);
    back(addr);
    return addr;
}

void plugin_free(CUdeviceptr addr)
{
    cuMemUnmap(addr, segment_bytes);
    cuMemRelease(handle);
}

/* Called by the program, with no frame of PyTorch's on the stack. */
void plugin_sleep_and_wake(CUdeviceptr addr)
{
    plugin_free(addr);
    back(addr);
}
