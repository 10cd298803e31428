/* Questions about a pointer. */
#include "tests/simgpu/memory.h"

static bool is_host(const struct allocation *allocation)
{
    return allocation && (allocation->kind == PINNED || allocation->kind == REGISTERED);
}

API(cuMemGetAddressRange_v2, 3020, CUdeviceptr *base, size_t *size, CUdeviceptr addr)
{
    ENTER();
    USE_CURRENT_CONTEXT();
    const struct allocation *allocation = allocation_at(addr);
    if (!allocation)
        return CUDA_ERROR_NOT_FOUND;
    if (base)
        *base = allocation->range.addr;
    if (size)
        *size = allocation->range.size;
    return CUDA_SUCCESS;
}

API(cuMemHostGetDevicePointer_v2, 3020, CUdeviceptr *out, void *memory, unsigned flags)
{
    ENTER();
    REQUIRE(out && flags == 0 && is_host(allocation_at((uintptr_t)memory)));
    *out = (uintptr_t)memory;
    return CUDA_SUCCESS;
}

API(cuMemHostGetFlags, 2030, unsigned *out, void *memory)
{
    ENTER();
    const struct allocation *allocation = allocation_at((uintptr_t)memory);
    REQUIRE(out && is_host(allocation));
    *out = allocation->flags | CU_MEMHOSTALLOC_DEVICEMAP;
    return CUDA_SUCCESS;
}

#define ANSWER(type, value) (*(type *)out = (value), CUDA_SUCCESS)

static CUresult answer(void *out, CUpointer_attribute attribute, const struct allocation *found,
                       uint64_t addr)
{
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return ANSWER(CUcontext, found->ctx);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return ANSWER(unsigned, !found->id       ? 0
                                : is_host(found) ? CU_MEMORYTYPE_HOST
                                                 : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return ANSWER(uint64_t, found->id ? addr : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return ANSWER(uint64_t, is_host(found) || found->kind == MANAGED ? addr : 0);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        return ANSWER(unsigned, found->sync_memops);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        return ANSWER(uint64_t, found->id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return ANSWER(unsigned, found->kind == MANAGED);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return ANSWER(int, found->device);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return ANSWER(unsigned, found->id && found->kind == DEVICE);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return ANSWER(uint64_t, found->range.addr);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return ANSWER(size_t, found->range.size);
    case CU_POINTER_ATTRIBUTE_MAPPED:
        return ANSWER(unsigned, found->id != 0);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return ANSWER(uint64_t, found->kind == MAPPED);
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        return ANSWER(uint64_t, found->range.addr & ~(DEVICE_PAGE - 1));
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        return ANSWER(size_t, round_up(found->range.size, DEVICE_PAGE));
    case CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE:
        return ANSWER(unsigned, found->id && found->kind == DEVICE);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return ANSWER(CUmemoryPool, found->pool);
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

API(cuPointerGetAttribute, 4000, void *out, CUpointer_attribute attribute, CUdeviceptr addr)
{
    ENTER();
    struct allocation *allocation = allocation_at(addr);
    REQUIRE(out && allocation);
    if (attribute == CU_POINTER_ATTRIBUTE_P2P_TOKENS) {
        allocation->sync_memops = true;
        *(CUDA_POINTER_ATTRIBUTE_P2P_TOKENS *)out = (CUDA_POINTER_ATTRIBUTE_P2P_TOKENS){0};
        return CUDA_SUCCESS;
    }
    return answer(out, attribute, allocation, addr);
}

/* Unlike the call above, this one answers for an unknown pointer too. */
API(cuPointerGetAttributes, 7000, unsigned count, CUpointer_attribute *attributes, void **out,
    CUdeviceptr addr)
{
    static const struct allocation unknown = {.device = CU_DEVICE_INVALID};
    ENTER();
    REQUIRE(attributes && out);
    const struct allocation *allocation = allocation_at(addr);
    for (unsigned i = 0; i < count; i++)
        TRY(answer(out[i], attributes[i], allocation ? allocation : &unknown, addr));
    return CUDA_SUCCESS;
}

API(cuPointerSetAttribute, 6000, const void *value, CUpointer_attribute attribute, CUdeviceptr addr)
{
    ENTER();
    struct allocation *allocation = allocation_at(addr);
    REQUIRE(value && allocation && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
    if (allocation->kind == MAPPED)
        return CUDA_ERROR_NOT_SUPPORTED;
    allocation->sync_memops = *(const unsigned *)value != 0;
    return CUDA_SUCCESS;
}
