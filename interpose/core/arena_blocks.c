#include "interpose/core/arena_blocks.h"

#include "base/log.h"
#include "interpose/core/allocations.h"
#include "interpose/core/arena_backend.h"
#include "interpose/core/order.h"
#include "interpose/process/lock.h"
#include "interpose/process/process.h"
#include "pool/size_class.h"

enum { ENTRIES_PER_TRY = 128 }; /* a failed look-up costs as much as scanning 25 entries */

bool arena_has(uint64_t addr)
{
    if (!process_is_active() || settings.pool != POOL_ARENA)
        return false;
    shim_lock();
    const struct context *context = contexts;
    while (context && !(context->arena && addr - context->arena->addr < context->arena->bytes))
        context = context->next;
    shim_unlock();
    return context;
}

CUresult arena_free_without_wait(const struct call *call, uint64_t addr)
{
    shim_lock();
    struct allocation *entry = allocation_at(BY_ADDRESS, addr);
    bool live = entry && entry->state == STATE_LIVE;
    if (live && order_defer_always(entry->context)) {
        uint64_t end_ns = call_clock_ns(call);
        allocation_record_free(entry, call, end_ns);
        allocation_return_to_pool(entry, false, end_ns);
    } else if (live) {
        /* No barrier can cover a context that is closing, so the block is never reused. */
        allocation_retire(entry, call);
    }
    shim_unlock();
    return live ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* The driver can't free an arena block. To return the error that cuMemFree would, such as a
 * capture's or a kernel fault's, allocate and free one byte and pass its status on. */
CUresult arena_free_if_driver_would(const struct call *call, uint64_t addr)
{
    shim_lock();
    bool known = allocation_at(BY_ADDRESS, addr);
    shim_unlock();
    if (!known)
        return CUDA_ERROR_INVALID_VALUE;

    CUdeviceptr stand_in;
    CUresult status = driver.cuMemAlloc_v2(&stand_in, 1);
    if (status == CUDA_SUCCESS)
        status = driver.cuMemFree_v2(stand_in);
    else if (status == CUDA_ERROR_OUT_OF_MEMORY || status == CUDA_ERROR_INVALID_CONTEXT ||
             status == CUDA_ERROR_CONTEXT_IS_DESTROYED)
        status = CUDA_SUCCESS; /* a free needs neither memory nor a current context */
    return status == CUDA_SUCCESS ? arena_free_without_wait(call, addr) : status;
}

struct found_block {
    CUdeviceptr base; /* 0 if the address is in no block */
    size_t size;
    CUcontext context;
    int device;
};

/* The nearest entry at or below `addr`, if it is close. Where blocks are many they are small, so
 * this spares most walks over a large table, and adds little to the others. */
static const struct allocation *entry_close_below(uint64_t addr)
{
    const struct allocation *entry = NULL;
    addr -= addr % DRIVER_ALIGNMENT;
    for (size_t i = 0; !entry && i <= allocations[BY_ADDRESS].count / ENTRIES_PER_TRY; i++)
        entry = allocation_at(BY_ADDRESS, addr - i * DRIVER_ALIGNMENT);
    return entry;
}

static const struct allocation *entry_around(uint64_t addr)
{
    const struct allocation *entry = entry_close_below(addr);
    for (size_t cursor = 0; !entry || addr - addr_map_key(entry) >= entry->size;)
        if (!(entry = addr_map_next(&allocations[BY_ADDRESS], &cursor)))
            break;
    return entry && allocation_is_in_arena(entry) ? entry : NULL;
}

static struct found_block block_around(uint64_t addr)
{
    struct found_block block = {0};
    shim_lock();
    const struct allocation *entry = entry_around(addr);
    if (entry)
        block = (struct found_block){addr_map_key(entry), entry->size, entry->context->handle,
                                     entry->device};
    shim_unlock();
    return block;
}

CUresult arena_block_range(CUdeviceptr *base, size_t *size, uint64_t addr)
{
    struct found_block block = block_around(addr);
    if (!block.base)
        return CUDA_ERROR_NOT_FOUND;
    if (base)
        *base = block.base;
    if (size)
        *size = block.size;
    return CUDA_SUCCESS;
}

/* False if the attribute isn't one of these. */
static bool describe(void *value, CUpointer_attribute attribute, uint64_t addr,
                     struct found_block block)
{
    if (attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
        *(CUdeviceptr *)value = block.base;
    else if (attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE)
        *(size_t *)value = block.size;
    else if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT)
        *(CUcontext *)value = block.context;
    else if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
        *(unsigned *)value = CU_MEMORYTYPE_DEVICE;
    else if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        *(int *)value = block.device;
    else if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER)
        *(CUdeviceptr *)value = addr;
    else if (attribute == CU_POINTER_ATTRIBUTE_IS_MANAGED)
        *(unsigned *)value = false;
    else
        return false;
    return true;
}

bool arena_describe_swapped(void *value, CUpointer_attribute attribute, uint64_t addr)
{
    if (settings.swap == SWAP_OFF || !arena_has(addr))
        return false;
    struct found_block block = block_around(addr);
    return block.base && describe(value, attribute, addr, block);
}

void arena_correct_attribute(void *value, CUpointer_attribute attribute, uint64_t addr)
{
    bool is_the_chunks = attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR ||
                         attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE ||
                         attribute == CU_POINTER_ATTRIBUTE_CONTEXT;
    /* Triton asks for the last before each launch, so a right answer is spared the search. */
    bool may_be_the_hosts =
        attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE ||
        attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL ||
        (attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER && *(CUdeviceptr *)value != addr);
    if (is_the_chunks && arena_has(addr))
        describe(value, attribute, addr, block_around(addr));
    else if (may_be_the_hosts)
        arena_describe_swapped(value, attribute, addr);
}

bool arena_refuses_alias(uint64_t addr)
{
    static atomic_flag explained = ATOMIC_FLAG_INIT;
    if (settings.swap != SWAP_AUTO || !arena_has(addr))
        return false;
    if (!atomic_flag_test_and_set(&explained))
        log_error("the memory behind a block moves under MEMPOOL_SWAP=auto, so it can't be given "
                  "out; try MEMPOOL_SWAP=spill");
    return true;
}

void arena_explain_export(uint64_t addr)
{
    static atomic_flag explained = ATOMIC_FLAG_INIT;
    if (arena_has(addr) && !atomic_flag_test_and_set(&explained))
        log_error("the arena's memory can't be exported for IPC; run with MEMPOOL_POOL=fine");
}
