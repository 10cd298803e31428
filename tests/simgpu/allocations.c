/* Which allocation an address belongs to, and who may touch it. */
#include <search.h>
#include <stdlib.h>

#include "tests/simgpu/memory.h"

static void *by_address;
static struct allocation *newest;
static void (*watcher)(CUmemorytype type, uint64_t addr, uint64_t size);

EXPORT void simgpu_watch_allocations(void (*watch)(CUmemorytype type, uint64_t addr, uint64_t size))
{
    LOCK();
    watcher = watch;
}

static void tell_watcher(const struct allocation *allocation)
{
    static const CUmemorytype types[MAPPED + 1] = {
        [DEVICE] = CU_MEMORYTYPE_DEVICE, [POOLED] = CU_MEMORYTYPE_DEVICE,
        [PINNED] = CU_MEMORYTYPE_HOST,   [REGISTERED] = CU_MEMORYTYPE_HOST,
        [MAPPED] = CU_MEMORYTYPE_DEVICE, [MANAGED] = CU_MEMORYTYPE_UNIFIED,
    };
    if (watcher && types[allocation->kind])
        watcher(types[allocation->kind], allocation->range.addr, allocation->range.size);
}

int range_compare(const void *a, const void *b)
{
    const struct range *left = a, *right = b;
    if (left->addr < right->addr)
        return right->addr - left->addr < left->size ? 0 : -1;
    return left->addr - right->addr < right->size ? 0 : 1;
}

struct allocation *allocation_add(const struct allocation *model)
{
    static uint64_t last_id;
    struct allocation *allocation = zalloc(sizeof *allocation);
    *allocation = *model;
    allocation->id = ++last_id;
    allocation->next = newest;
    if (newest)
        newest->previous = allocation;
    if (!tsearch(allocation, &by_address, range_compare))
        die("tsearch", "out of memory");
    tell_watcher(allocation);
    return newest = allocation;
}

CUresult allocation_create(struct allocation model, CUdevice account, uint64_t charged_bytes,
                           CUdeviceptr *addr)
{
    uint64_t size = model.range.size;
    if (size > MAX_REQUEST)
        return CUDA_ERROR_OUT_OF_MEMORY;
    TRY(slab_create(round_up(size, size > MIB ? DEVICE_PAGE : HOST_PAGE), account, charged_bytes,
                    &model.slab));
    *addr = model.range.addr = model.slab->range.addr;
    allocation_add(&model);
    return CUDA_SUCCESS;
}

struct allocation *allocation_overlapping(uint64_t addr, uint64_t size)
{
    struct allocation **node = tfind(&(struct range){addr, size}, &by_address, range_compare);
    return node ? *node : NULL;
}

struct allocation *allocation_at(uint64_t addr)
{
    return allocation_overlapping(addr, 1);
}

struct allocation *allocation_starting(uint64_t addr)
{
    struct allocation *allocation = allocation_at(addr);
    return allocation && allocation->range.addr == addr ? allocation : NULL;
}

struct allocation *allocation_imported(CUcontext ctx, uint64_t inode, uint64_t id)
{
    struct allocation *found = newest;
    while (found && !(found->opens > 0 && found->ctx == ctx && found->exported_inode == inode &&
                      found->exported_id == id))
        found = found->next;
    return found;
}

void allocation_destroy(struct allocation *allocation)
{
    if (!allocation)
        return;
    tdelete(allocation, &by_address, range_compare);
    *(allocation->previous ? &allocation->previous->next : &newest) = allocation->next;
    if (allocation->next)
        allocation->next->previous = allocation->previous;
    if (allocation->slab)
        slab_give_back(allocation->slab, allocation->range);
    if (allocation->pool)
        pool_give_back(allocation->pool, allocation->range.size);
    if (allocation->physical)
        object_drop(allocation->physical);
    free(allocation);
}

void allocations_destroy_all(CUcontext ctx)
{
    for (struct allocation *allocation = newest, *next; allocation; allocation = next) {
        next = allocation->next;
        if (allocation->ctx == ctx)
            allocation_destroy(allocation);
    }
}

static bool may_use(CUcontext ctx, CUdevice device, const struct allocation *allocation)
{
    if (allocation->kind == MAPPED)
        return ctx ? allocation->access >> device & 1 : allocation->access != 0;
    return !ctx || allocation->kind != DEVICE || context_reaches(ctx, allocation->ctx);
}

/* Only mappings run on into their neighbours. */
bool memory_is_usable(CUcontext ctx, CUdevice device, uint64_t addr, uint64_t size)
{
    for (;;) {
        const struct allocation *allocation = allocation_at(addr);
        if (!allocation || !may_use(ctx, device, allocation))
            return false;
        uint64_t left = allocation->range.addr + allocation->range.size - addr;
        if (size <= left || allocation->kind != MAPPED)
            return size <= left;
        addr += left;
        size -= left;
    }
}

bool memory_is_read_only(uint64_t addr, uint64_t size)
{
    const struct allocation *mapping;
    for (uint64_t end = addr + size; addr < end && (mapping = allocation_at(addr));) {
        if (mapping->read_only)
            return true;
        addr = mapping->range.addr + mapping->range.size;
    }
    return false;
}
