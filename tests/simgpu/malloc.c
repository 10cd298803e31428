/* Plain device memory, and pinned, registered and managed memory. */
#include "tests/simgpu/memory.h"
#include "tests/simgpu/queue.h"

#define ENTER_ALLOCATION() \
    ENTER();               \
    USE_CURRENT_CONTEXT(); \
    TRY(capture_check_unsafe_call())

static struct allocation model_of(enum allocation_kind kind, CUcontext ctx, uint64_t size,
                                  unsigned flags)
{
    return (struct allocation){
        .range.size = size, .kind = kind, .ctx = ctx, .device = ctx->device, .flags = flags};
}

static CUresult allocate_on_device(CUcontext ctx, uint64_t size, CUdeviceptr *out)
{
    struct allocation model = model_of(DEVICE, ctx, size, 0);
    if (size > DEVICE_PAGE - DEVICE_ALIGNMENT)
        return allocation_create(model, ctx->device, round_up(size, DEVICE_PAGE), out);
    TRY(slab_take_small(ctx, size, &model.slab, &model.range.addr));
    *out = allocation_add(&model)->range.addr;
    return CUDA_SUCCESS;
}

API(cuMemAlloc_v2, 3020, CUdeviceptr *out, size_t size)
{
    ENTER_ALLOCATION();
    REQUIRE(out && size);
    *out = 0;
    return allocate_on_device(ctx, size, out);
}

API(cuMemAllocPitch_v2, 3020, CUdeviceptr *out, size_t *pitch, size_t width, size_t height,
    unsigned element_size)
{
    ENTER_ALLOCATION();
    REQUIRE(out && pitch && width && height);
    REQUIRE(element_size == 4 || element_size == 8 || element_size == 16);
    uint64_t row = round_up(width, DEVICE_ALIGNMENT), size;
    if (width > MAX_REQUEST || __builtin_mul_overflow(row, height, &size))
        return CUDA_ERROR_OUT_OF_MEMORY;
    TRY(allocate_on_device(ctx, size, out));
    *pitch = row;
    return CUDA_SUCCESS;
}

API(cuMemAllocManaged, 6000, CUdeviceptr *out, size_t size, unsigned flags)
{
    ENTER_ALLOCATION();
    REQUIRE(out && size && (flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST));
    return allocation_create(model_of(MANAGED, ctx, size, flags), ctx->device, 0, out);
}

static CUresult allocate_pinned(CUcontext ctx, void **out, size_t size, unsigned flags)
{
    const unsigned known_flags =
        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
    REQUIRE(out && !(flags & ~known_flags));
    *out = NULL;
    CUdeviceptr addr = 0;
    if (size > 0)
        TRY(allocation_create(model_of(PINNED, ctx, size, flags), SIMGPU_HOST,
                              round_up(size, HOST_PAGE), &addr));
    *out = (void *)addr;
    return CUDA_SUCCESS;
}

API(cuMemHostAlloc, 2020, void **out, size_t size, unsigned flags)
{
    ENTER_ALLOCATION();
    return allocate_pinned(ctx, out, size, flags);
}

API(cuMemAllocHost_v2, 3020, void **out, size_t size)
{
    ENTER_ALLOCATION();
    return allocate_pinned(ctx, out, size, 0);
}

API(cuMemHostRegister_v2, 6050, void *memory, size_t size, unsigned flags)
{
    ENTER_ALLOCATION();
    REQUIRE(memory && size);
    struct allocation model = model_of(REGISTERED, ctx, size, flags);
    model.range.addr = (uintptr_t)memory;
    const struct allocation *other = allocation_overlapping(model.range.addr, size);
    if (other)
        return other->kind == REGISTERED ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED
                                         : CUDA_ERROR_INVALID_VALUE;
    allocation_add(&model);
    return CUDA_SUCCESS;
}

/* `kinds` has a bit for each kind that the call may free. */
static CUresult wait_and_free(uint64_t addr, unsigned kinds)
{
    if (addr == 0)
        return CUDA_SUCCESS;
    TRY(capture_check_unsafe_call());
    struct allocation *allocation = allocation_starting(addr);
    REQUIRE(allocation && !allocation->freeing && (kinds >> allocation->kind & 1));

    CUcontext owner = allocation->ctx;
    if (owner) {
        uint64_t id = allocation->id;
        queue_wait_users(allocation->kind == DEVICE ? owner : NULL);
        TRY(owner->fault);
        allocation = allocation_starting(addr);
        REQUIRE(allocation && allocation->id == id);
    }
    allocation_destroy(allocation);
    return CUDA_SUCCESS;
}

API(cuMemFree_v2, 3020, CUdeviceptr addr)
{
    ENTER();
    return wait_and_free(addr, 1 << DEVICE | 1 << MANAGED | 1 << POOLED | 1 << CAPTURED);
}

API(cuMemFreeHost, 2000, void *memory)
{
    ENTER();
    return wait_and_free((uintptr_t)memory, 1 << PINNED);
}

API(cuMemHostUnregister, 4000, void *memory)
{
    ENTER();
    REQUIRE(memory);
    if (!allocation_at((uintptr_t)memory))
        return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
    return wait_and_free((uintptr_t)memory, 1 << REGISTERED);
}

API(cuMemGetInfo_v2, 3020, size_t *free_bytes, size_t *total_bytes)
{
    ENTER();
    USE_CURRENT_CONTEXT();
    if (free_bytes)
        *free_bytes = device_free_bytes(ctx->device);
    if (total_bytes)
        *total_bytes = config.capacity_bytes;
    return CUDA_SUCCESS;
}
