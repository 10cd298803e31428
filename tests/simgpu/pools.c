/* Stream-ordered allocation: the driver's own pools, and the memory that it keeps for graphs. */
#include "tests/simgpu/memory.h"
#include "tests/simgpu/queue.h"

#define POOL_CHUNK (32 * MIB) /* pools grow and shrink by this much */

struct CUmemPoolHandle_st {
    struct object object;
    CUdevice device;
    uint64_t threshold_bytes, used_bytes, reserved_bytes, peak_used_bytes, peak_reserved_bytes;
    CUmemoryPool next;
};

atomic_bool pools_have_spare_memory;

static CUmemoryPool pools, default_pools[MAX_DEVICES], chosen_pools[MAX_DEVICES];
static uint64_t graph_reserved_bytes[MAX_DEVICES];

static void trim(CUmemoryPool pool, uint64_t keep_bytes)
{
    keep_bytes = min_u64(max_u64(keep_bytes, pool->used_bytes), pool->reserved_bytes);
    keep_bytes = round_up(keep_bytes, POOL_CHUNK);
    device_refund(pool->device, pool->reserved_bytes - keep_bytes);
    pool->reserved_bytes = keep_bytes;
}

static void finish_pool(void *pool)
{
    CUmemoryPool *link = &pools;
    while (*link != pool)
        link = &(*link)->next;
    trim(pool, 0);
    *link = (*link)->next;
}

static CUmemoryPool create_pool(CUdevice device)
{
    CUmemoryPool pool = object_create(POOL, sizeof *pool, NULL, finish_pool);
    pool->device = device;
    pool->next = pools;
    return pools = pool;
}

static CUmemoryPool default_pool(CUdevice device)
{
    if (!default_pools[device])
        default_pools[device] = create_pool(device);
    return default_pools[device];
}

static CUmemoryPool current_pool(CUdevice device)
{
    bool chosen = object_check(chosen_pools[device], POOL) == CUDA_SUCCESS;
    return chosen ? chosen_pools[device] : default_pool(device);
}

void pools_release_spare_memory(void)
{
    for (CUmemoryPool pool = pools; pool; pool = pool->next)
        trim(pool, pool->threshold_bytes);
    pools_have_spare_memory = false;
}

void pool_give_back(CUmemoryPool pool, uint64_t size)
{
    pool->used_bytes -= size;
    pools_have_spare_memory = true;
    object_drop(pool);
}

/* Raises *reserved_bytes to cover `bytes`. */
static CUresult grow(CUdevice device, uint64_t *reserved_bytes, uint64_t bytes)
{
    uint64_t growth = minus_or_zero(round_up(bytes, POOL_CHUNK), *reserved_bytes);
    TRY(device_charge(device, growth));
    *reserved_bytes += growth;
    return CUDA_SUCCESS;
}

CUresult graph_memory_reserve(CUdevice device, uint64_t bytes)
{
    return grow(device, &graph_reserved_bytes[device], bytes);
}

static CUresult allocate(CUdeviceptr *out, uint64_t size, CUmemoryPool pool, CUstream stream)
{
    REQUIRE(out);
    *out = 0;
    if (size == 0 || size > MAX_REQUEST)
        return size ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
    TRY(stream_submit(stream, &(struct operation){.kind = OP_MARK}));

    struct allocation model = {.range.size = size, .kind = CAPTURED, .device = pool->device};
    if (stream->capture) {
        capture_reserve(stream->capture, size);
        return allocation_create(model, pool->device, 0, out);
    }
    model.kind = POOLED;
    model.pool = pool;
    TRY(grow(pool->device, &pool->reserved_bytes, pool->used_bytes + size));
    TRY(allocation_create(model, pool->device, 0, out));
    object_hold(pool);
    pool->used_bytes += size;
    pool->peak_used_bytes = max_u64(pool->peak_used_bytes, pool->used_bytes);
    pool->peak_reserved_bytes = max_u64(pool->peak_reserved_bytes, pool->reserved_bytes);
    return CUDA_SUCCESS;
}

API(cuMemAllocAsync, 11020, CUdeviceptr *out, size_t size, CUstream stream)
{
    ENTER();
    TRY(stream_resolve(&stream));
    return allocate(out, size, current_pool(stream->object.ctx->device), stream);
}
VARIANT(cuMemAllocAsync_ptsz, 11020, cuMemAllocAsync, (out, size, OWN(stream)), CUdeviceptr *out,
        size_t size, CUstream stream)

#define ENTER_POOL() \
    ENTER();         \
    REQUIRE(object_check(pool, POOL) == CUDA_SUCCESS)

API(cuMemAllocFromPoolAsync, 11020, CUdeviceptr *out, size_t size, CUmemoryPool pool,
    CUstream stream)
{
    ENTER_POOL();
    TRY(stream_resolve(&stream));
    return allocate(out, size, pool, stream);
}
VARIANT(cuMemAllocFromPoolAsync_ptsz, 11020, cuMemAllocFromPoolAsync,
        (out, size, pool, OWN(stream)), CUdeviceptr *out, size_t size, CUmemoryPool pool,
        CUstream stream)

API(cuMemFreeAsync, 11020, CUdeviceptr addr, CUstream stream)
{
    ENTER();
    TRY(stream_resolve(&stream));
    if (addr == 0)
        return CUDA_SUCCESS;
    struct allocation *allocation = allocation_starting(addr);
    REQUIRE(allocation && !allocation->freeing);
    if (stream->capture) { /* the address stays the graph's, for its next launch */
        REQUIRE(allocation->kind == CAPTURED);
        return stream_submit(stream, &(struct operation){.kind = OP_MARK});
    }
    REQUIRE(allocation->kind == DEVICE || allocation->kind == POOLED ||
            allocation->kind == CAPTURED);
    TRY(stream_submit(stream, &(struct operation){.kind = OP_MARK}));
    allocation->freeing = true;
    return stream_submit(stream, &(struct operation){.kind = OP_FREE, .to = addr});
}
VARIANT(cuMemFreeAsync_ptsz, 11020, cuMemFreeAsync, (addr, OWN(stream)), CUdeviceptr addr,
        CUstream stream)

API(cuDeviceGetDefaultMemPool, 11020, CUmemoryPool *out, CUdevice device)
{
    ENTER();
    TRY(device_check(device));
    *out = default_pool(device);
    return CUDA_SUCCESS;
}

API(cuDeviceGetMemPool, 11020, CUmemoryPool *out, CUdevice device)
{
    ENTER();
    TRY(device_check(device));
    *out = current_pool(device);
    return CUDA_SUCCESS;
}

API(cuDeviceSetMemPool, 11020, CUdevice device, CUmemoryPool pool)
{
    ENTER_POOL();
    REQUIRE(pool->device == device);
    chosen_pools[device] = pool;
    return CUDA_SUCCESS;
}

API(cuMemPoolCreate, 11020, CUmemoryPool *out, const CUmemPoolProps *properties)
{
    ENTER();
    REQUIRE(out && properties && properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    TRY(device_check(properties->location.id));
    *out = create_pool(properties->location.id);
    return CUDA_SUCCESS;
}

API(cuMemPoolDestroy, 11020, CUmemoryPool pool)
{
    ENTER_POOL();
    REQUIRE(pool != default_pools[pool->device]);
    object_destroy(pool);
    return CUDA_SUCCESS;
}

API(cuMemPoolTrimTo, 11020, CUmemoryPool pool, size_t keep_bytes)
{
    ENTER_POOL();
    trim(pool, keep_bytes);
    return CUDA_SUCCESS;
}

static uint64_t *attribute_of(CUmemoryPool pool, CUmemPool_attribute attribute)
{
    switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
        return &pool->threshold_bytes;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
        return &pool->reserved_bytes;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
        return &pool->peak_reserved_bytes;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
        return &pool->used_bytes;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
        return &pool->peak_used_bytes;
    default:
        return NULL;
    }
}

API(cuMemPoolGetAttribute, 11020, CUmemoryPool pool, CUmemPool_attribute attribute, void *out)
{
    ENTER_POOL();
    TRY(capture_check_unsafe_call());
    const uint64_t *value = attribute_of(pool, attribute);
    REQUIRE(out && value);
    *(uint64_t *)out = *value;
    return CUDA_SUCCESS;
}

API(cuMemPoolSetAttribute, 11020, CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    ENTER_POOL();
    REQUIRE(value && attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
    pool->threshold_bytes = *(uint64_t *)value;
    return CUDA_SUCCESS;
}

/* Every attribute reads as the bytes that are reserved now. */
API(cuDeviceGetGraphMemAttribute, 11040, CUdevice device, CUgraphMem_attribute attribute, void *out)
{
    ENTER();
    TRY(device_check(device));
    *(uint64_t *)out = graph_reserved_bytes[device];
    return CUDA_SUCCESS;
}

API(cuDeviceGraphMemTrim, 11040, CUdevice device)
{
    ENTER();
    TRY(device_check(device));
    device_refund(device, graph_reserved_bytes[device]);
    graph_reserved_bytes[device] = 0;
    return CUDA_SUCCESS;
}
