/* Splits the arena's partly used chunks for a call that would otherwise run out of memory (rule 2:
 * what fitted still fits). Live blocks keep their addresses, but are unmapped for a moment, so the
 * device must be idle and submissions held back. */
#include <stdlib.h>

#include "base/clock.h"
#include "interpose/core/allocations.h"
#include "interpose/core/arena_backend.h"
#include "interpose/core/quiesce.h"
#include "interpose/process/sharing.h"
#include "pool/size_class.h"

/* Limits on waiting for an idle device, and on the whole split, both from its start. They are well
 * under the time for which submissions.h holds a launch back. */
#define IDLE_TIMEOUT_NS NS_PER_S
#define SPLIT_TIMEOUT_NS (2 * NS_PER_S)

static uint64_t deadline_ns;

/* Another process or a network card may know the old pages. A library that registers them may have
 * been loaded since the last pooled allocation. */
static bool pages_may_move(void)
{
    sharing_poll_libraries(clock_now_ns());
    return !sharing_is_possible();
}

/* Makes a handle with the contents of `part`, through a mapping at `scratch`. */
static CUresult copy_part(struct context *context, struct range part, uint64_t scratch,
                          CUmemGenericAllocationHandle *out)
{
    CUresult status = driver.cuMemCreate(out, part.bytes, &context->arena->properties, 0);
    if (status != CUDA_SUCCESS)
        return status;
    status = arena_map_handle(context, scratch, part.bytes, *out);
    if (status == CUDA_SUCCESS) {
        status = driver.cuMemcpyDtoD_v2(scratch, part.addr, part.bytes);
        CUresult waited = driver.cuStreamSynchronize(CU_STREAM_LEGACY);
        CUresult unmapped = driver.cuMemUnmap(scratch, part.bytes);
        status = status ? status : waited ? waited : unmapped;
    }
    if (status != CUDA_SUCCESS)
        driver.cuMemRelease(*out);
    return status;
}

/* The old handle is kept until the new ones are in place, so that a failure can be undone. */
static CUresult swap_mappings(struct context *context, struct range chunk, const struct range *kept,
                              const CUmemGenericAllocationHandle *copies, size_t count)
{
    CUmemGenericAllocationHandle old;
    CUresult status = driver.cuMemRetainAllocationHandle(&old, (void *)chunk.addr);
    if (status != CUDA_SUCCESS)
        return status;
    status = driver.cuMemUnmap(chunk.addr, chunk.bytes);
    for (size_t i = 0; i < count && status == CUDA_SUCCESS; i++) {
        status = arena_map_handle(context, kept[i].addr, kept[i].bytes, copies[i]);
        if (status == CUDA_SUCCESS)
            continue;
        for (size_t mapped = 0; mapped < i; mapped++)
            driver.cuMemUnmap(kept[mapped].addr, kept[mapped].bytes);
        arena_map_handle(context, chunk.addr, chunk.bytes, old);
    }
    driver.cuMemRelease(old);
    return status;
}

static CUresult copy_and_swap(struct context *context, struct range chunk, const struct range *kept,
                              CUmemGenericAllocationHandle *copies, size_t count)
{
    CUdeviceptr scratch;
    CUresult status = driver.cuMemAddressReserve(&scratch, chunk.bytes, DRIVER_PAGE_BYTES, 0, 0);
    if (status != CUDA_SUCCESS)
        return status;
    size_t made = 0;
    while (made < count && !(status = copy_part(context, kept[made], scratch, &copies[made])))
        made++;
    if (status == CUDA_SUCCESS)
        status =
            quiesce_still_holds() ? swap_mappings(context, chunk, kept, copies, count) : NOT_POOLED;
    while (made > 0)
        driver.cuMemRelease(copies[--made]);
    driver.cuMemAddressFree(scratch, chunk.bytes);
    return status;
}

int arena_split(void *user, struct range chunk, const struct range *kept, size_t count)
{
    struct context *context = ((struct source *)user)->context;
    struct addr_map *chunks = &context->arena->chunks;
    if (!pages_may_move() || context->closing || !quiesce_still_holds() ||
        clock_now_ns() > deadline_ns || !addr_map_reserve(chunks, count))
        return POOL_NO_MEMORY;
    CUmemGenericAllocationHandle *copies = calloc(count + 1, sizeof *copies);
    CUresult status =
        copies ? driver.cuCtxPushCurrent_v2(context->handle) : CUDA_ERROR_OUT_OF_MEMORY;
    if (status == CUDA_SUCCESS) {
        status = copy_and_swap(context, chunk, kept, copies, count);
        driver_pop_context();
    }
    free(copies);
    if (status != CUDA_SUCCESS)
        return status;

    const struct allocation what = {.device = context->device};
    addr_map_remove(chunks, addr_map_get(chunks, chunk.addr));
    held_change(EVENT_RELEASE, &what, chunk.addr, chunk.bytes);
    for (size_t i = 0; i < count; i++) {
        *(uint64_t *)addr_map_put(chunks, kept[i].addr) = kept[i].bytes;
        held_change(EVENT_ACQUIRE, &what, kept[i].addr, kept[i].bytes);
    }
    return POOL_OK;
}

static struct pool *fragmented_pool(const struct context *context, int device)
{
    struct pool *pool = context->sources[DEVICE_SOURCE].pool;
    return context->device == device && !context->closing && pool && pool_fragmented_bytes(pool)
               ? pool
               : NULL;
}

uint64_t arenas_defragment(int device)
{
    struct context *context = contexts;
    while (context && !fragmented_pool(context, device))
        context = context->next;
    uint64_t start_ns = clock_now_ns(), gone = 0;
    if (!context || !pages_may_move() || pooling_disabled || !quiesce_begin(IDLE_TIMEOUT_NS))
        return 0;
    deadline_ns = start_ns + SPLIT_TIMEOUT_NS;
    for (context = contexts; context; context = context_after(context->id)) {
        struct pool *pool = fragmented_pool(context, device);
        gone += pool ? pool_defragment(pool) : 0;
    }
    quiesce_end();
    return gone;
}
