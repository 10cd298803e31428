/* Arrays. They take device memory, and have no contents. */
#include "tests/simgpu/memory.h"
#include "tests/simgpu/queue.h"

#define MAX_EXTENT (UINT64_C(1) << 17)

struct array {
    struct object object;
    uint64_t bytes;
};

static uint64_t channel_bytes(CUarray_format format)
{
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
        return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        return 2;
    default:
        return 4;
    }
}

static void finish_array(void *object)
{
    struct array *array = object;
    device_refund(array->object.ctx->device, array->bytes);
}

static CUresult create(void **out, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)
{
    USE_CURRENT_CONTEXT();
    TRY(capture_check_unsafe_call());
    REQUIRE(out && shape && shape->Width && shape->NumChannels && shape->NumChannels <= 4);
    REQUIRE(max_u64(shape->Width, max_u64(shape->Height, shape->Depth)) <= MAX_EXTENT);
    uint64_t bytes = 0;
    for (unsigned level = 0; level < levels && MAX_EXTENT >> level; level++)
        bytes += max_u64(shape->Width >> level, 1) * max_u64(shape->Height >> level, 1) *
                 max_u64(shape->Depth >> level, 1);
    bytes = round_up(bytes * shape->NumChannels * channel_bytes(shape->Format), DEVICE_PAGE);
    TRY(device_charge(ctx->device, bytes));
    struct array *array = object_create(ARRAY, sizeof *array, ctx, finish_array);
    array->bytes = bytes;
    *out = array;
    return CUDA_SUCCESS;
}

static CUresult destroy(void *array)
{
    TRY(object_check(array, ARRAY));
    queue_wait_users(((struct object *)array)->ctx);
    TRY(object_check(array, ARRAY));
    object_destroy(array);
    return CUDA_SUCCESS;
}

API(cuArrayCreate_v2, 3020, CUarray *out, const CUDA_ARRAY_DESCRIPTOR *flat)
{
    ENTER();
    REQUIRE(flat);
    CUDA_ARRAY3D_DESCRIPTOR shape = {flat->Width,  flat->Height,      0,
                                     flat->Format, flat->NumChannels, 0};
    return create((void **)out, &shape, 1);
}

API(cuArray3DCreate_v2, 3020, CUarray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    ENTER();
    return create((void **)out, shape, 1);
}

API(cuMipmappedArrayCreate, 5000, CUmipmappedArray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape,
    unsigned levels)
{
    ENTER();
    return create((void **)out, shape, levels);
}

API(cuArrayDestroy, 2000, CUarray array)
{
    ENTER();
    return destroy(array);
}

API(cuMipmappedArrayDestroy, 5000, CUmipmappedArray array)
{
    ENTER();
    return destroy(array);
}
