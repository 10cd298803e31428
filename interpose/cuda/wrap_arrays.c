/* CUDA arrays are traced but not pooled. The driver doesn't report an array's size, so we record
 * that of its elements, without padding. */
#include "interpose/cuda/handlers.h"
#include "interpose/memory/forward.h"

static unsigned element_bits(CUarray_format format, unsigned channels)
{
    switch (format) {
    case CU_AD_FORMAT_BC1_UNORM ... CU_AD_FORMAT_BC1_UNORM_SRGB:
    case CU_AD_FORMAT_BC4_UNORM ... CU_AD_FORMAT_BC4_SNORM:
        return 4;
    case CU_AD_FORMAT_BC2_UNORM ... CU_AD_FORMAT_BC3_UNORM_SRGB:
    case CU_AD_FORMAT_BC5_UNORM ... CU_AD_FORMAT_BC7_UNORM_SRGB:
        return 8;
    case CU_AD_FORMAT_NV12:
        return 12;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
    case CU_AD_FORMAT_UNORM_INT16X1 ... CU_AD_FORMAT_UNORM_INT16X4:
    case CU_AD_FORMAT_SNORM_INT16X1 ... CU_AD_FORMAT_SNORM_INT16X4:
        return 16 * channels;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return 32 * channels;
    default:
        return 8 * channels;
    }
}

static uint64_t level_bytes(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned level)
{
    bool depth_is_layers = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    uint64_t elements = max_u64(shape->Width >> level, 1) * max_u64(shape->Height >> level, 1) *
                        max_u64(shape->Depth >> (depth_is_layers ? 0 : level), 1);
    return elements * element_bits(shape->Format, shape->NumChannels) / 8;
}

static struct alloc_request array_request(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)
{
    uint64_t size = 0;
    /* Sparse and deferred arrays get their memory from cuMemCreate handles. */
    if (shape && !(shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))) {
        uint64_t extent = shape->Width | shape->Height | shape->Depth;
        for (unsigned level = 0; extent > 0 && level < max_u64(levels, 1); level++, extent >>= 1)
            size += level_bytes(shape, level);
    }
    return request_new(MEMORY_DEVICE, VIA_ARRAY, CURRENT_DEVICE, size, size);
}

CUresult hooked_array_create(REAL(cuArrayCreate_v2) real, CUarray *out,
                             const CUDA_ARRAY_DESCRIPTOR *flat)
{
    if (!flat)
        return real(out, flat);
    CUDA_ARRAY3D_DESCRIPTOR shape = {
        .Width = flat->Width,
        .Height = flat->Height,
        .Format = flat->Format,
        .NumChannels = flat->NumChannels,
    };
    struct alloc_request request = array_request(&shape, 1);
    return FORWARD_REQUEST(&request, real(out, flat), *out);
}

CUresult hooked_array_3d_create(REAL(cuArray3DCreate_v2) real, CUarray *out,
                                const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    struct alloc_request request = array_request(shape, 1);
    return FORWARD_REQUEST(&request, real(out, shape), *out);
}

CUresult hooked_mipmap_create(REAL(cuMipmappedArrayCreate) real, CUmipmappedArray *out,
                              const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)
{
    struct alloc_request request = array_request(shape, levels);
    return FORWARD_REQUEST(&request, real(out, shape, levels), *out);
}

CUresult hooked_array_destroy(REAL(cuArrayDestroy) real, CUarray array)
{
    return FORWARD_FREE(BY_HANDLE, array, real(array));
}

CUresult hooked_mipmap_destroy(REAL(cuMipmappedArrayDestroy) real, CUmipmappedArray array)
{
    return FORWARD_FREE(BY_HANDLE, array, real(array));
}
