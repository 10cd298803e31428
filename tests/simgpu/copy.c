/* Copies and fills. */
#include <stdlib.h>
#include <string.h>

#include "tests/simgpu/memory.h"
#include "tests/simgpu/queue.h"

enum copy_flag { TO_ANY = 1, FROM_ANY = 2, BLOCKS = 4 }; /* ANY: that end may be pageable */

static CUresult check_end(CUstream stream, uint64_t addr, uint64_t size, bool any, bool *pageable)
{
    *pageable = any && addr && !allocation_at(addr);
    REQUIRE(*pageable || memory_is_usable(NULL, stream->object.ctx->device, addr, size));
    return CUDA_SUCCESS;
}

static CUresult copy(uint64_t to, uint64_t from, uint64_t size, CUstream stream, unsigned flags)
{
    TRY(stream_resolve(&stream));
    if (size == 0)
        return CUDA_SUCCESS;
    struct operation op = {.kind = OP_COPY, .to = to, .from = from, .bytes = size};
    TRY(check_end(stream, to, size, flags & TO_ANY, &op.to_pageable));
    TRY(check_end(stream, from, size, flags & FROM_ANY, &op.from_pageable));

    bool blocks = flags & BLOCKS || (op.to_pageable && !stream->capture);
    if (op.from_pageable && !blocks && !stream->capture) {
        op.staged = memcpy(zalloc(size), (void *)from, size);
        op.from = (uintptr_t)op.staged;
    }
    CUresult status = stream_submit(stream, &op);
    if (status != CUDA_SUCCESS)
        free(op.staged);
    return status == CUDA_SUCCESS && blocks ? stream_wait(stream) : status;
}

static CUresult fill(uint64_t to, uint32_t value, uint32_t width, uint64_t count, CUstream stream)
{
    TRY(stream_resolve(&stream));
    if (count == 0)
        return CUDA_SUCCESS;
    struct operation op = {
        .kind = OP_FILL, .to = to, .bytes = count * width, .value = value, .width = width};
    REQUIRE(to % width == 0 && memory_is_usable(NULL, stream->object.ctx->device, to, op.bytes));
    return stream_submit(stream, &op);
}

/* Each comes four ways: plain or on a stream, and with the legacy or the per-thread default. */
#define FOUR_WAYS(plain, on_stream, since, body, ...)         \
    API(plain, since, __VA_ARGS__)                            \
    {                                                         \
        ENTER();                                              \
        return body(CU_STREAM_LEGACY, BLOCKS);                \
    }                                                         \
    API(plain##_ptds, 7000, __VA_ARGS__)                      \
    {                                                         \
        ENTER();                                              \
        return body(CU_STREAM_PER_THREAD, BLOCKS);            \
    }                                                         \
    API(on_stream, since, __VA_ARGS__, CUstream stream)       \
    {                                                         \
        ENTER();                                              \
        return body(stream, 0);                               \
    }                                                         \
    API(on_stream##_ptsz, 7000, __VA_ARGS__, CUstream stream) \
    {                                                         \
        ENTER();                                              \
        return body(OWN(stream), 0);                          \
    }

#define ANY_TO_ANY(stream, blocks) copy(to, from, size, stream, TO_ANY | FROM_ANY | (blocks))
#define HOST_TO_DEVICE(stream, blocks) copy(to, (uintptr_t)from, size, stream, FROM_ANY | (blocks))
#define DEVICE_TO_HOST(stream, blocks) copy((uintptr_t)to, from, size, stream, TO_ANY | (blocks))
/* These two never block the host. */
#define DEVICE_TO_DEVICE(stream, blocks) copy(to, from, size, stream, 0)
#define SET(stream, blocks) fill(to, value, sizeof value, count, stream)

FOUR_WAYS(cuMemcpy, cuMemcpyAsync, 4000, ANY_TO_ANY, CUdeviceptr to, CUdeviceptr from, size_t size)
FOUR_WAYS(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, 3020, HOST_TO_DEVICE, CUdeviceptr to,
          const void *from, size_t size)
FOUR_WAYS(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, 3020, DEVICE_TO_HOST, void *to, CUdeviceptr from,
          size_t size)
FOUR_WAYS(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, 3020, DEVICE_TO_DEVICE, CUdeviceptr to,
          CUdeviceptr from, size_t size)
FOUR_WAYS(cuMemcpyPeer, cuMemcpyPeerAsync, 4000, DEVICE_TO_DEVICE, CUdeviceptr to, CUcontext to_ctx,
          CUdeviceptr from, CUcontext from_ctx, size_t size)
FOUR_WAYS(cuMemsetD8_v2, cuMemsetD8Async, 3020, SET, CUdeviceptr to, uint8_t value, size_t count)
FOUR_WAYS(cuMemsetD16_v2, cuMemsetD16Async, 3020, SET, CUdeviceptr to, uint16_t value, size_t count)
FOUR_WAYS(cuMemsetD32_v2, cuMemsetD32Async, 3020, SET, CUdeviceptr to, uint32_t value, size_t count)

/* The first version, without which PyTorch 2.6 and 2.7 can't report that memory ran out. */
#undef cuStreamWriteValue32
API(cuStreamWriteValue32, 8000, CUstream stream, CUdeviceptr to, uint32_t value, unsigned flags)
{
    ENTER();
    REQUIRE(flags == CU_STREAM_WRITE_VALUE_DEFAULT);
    return fill(to, value, sizeof value, 1, stream);
}
