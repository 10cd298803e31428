#include "interpose/core/arena_blocks.h"

#include "base/log.h"
#include "interpose/core/allocations.h"
#include "interpose/core/state/capture.h"
#include "interpose/core/state/order.h"
#include "interpose/process/lock.h"
#include "interpose/process/process.h"
#include "interpose/process/submissions.h"
#include "pool/size_class.h"

/* Keeps the ids of arena blocks apart from the driver's, which count up from 0. */
#define BLOCK_ID_BASE (UINT64_C(1) << 62)

void arena_free_entry(struct allocation *entry, const struct call *call)
{
    if (order_defer_always(entry->context)) {
        uint64_t end_ns = call_clock_ns(call);
        allocation_record_free(entry, call, end_ns);
        allocation_return_to_pool(entry, false, end_ns);
    } else {
        /* No barrier can cover a context that is closing, so the block is never reused. */
        allocation_retire(entry, call);
    }
}

CUresult arena_free_without_wait(const struct call *call, uint64_t addr)
{
    shim_lock();
    struct allocation *entry = allocation_at(BY_ADDRESS, addr);
    bool live = entry && entry->state == STATE_LIVE;
    if (live)
        arena_free_entry(entry, call);
    shim_unlock();
    return live ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* The driver can't free an arena block, so this allocates and frees one byte in its context. */
CUresult arena_wait_as_free_would(CUcontext owner)
{
    if (driver.cuCtxPushCurrent_v2(owner) != CUDA_SUCCESS)
        return CUDA_SUCCESS;
    CUdeviceptr stand_in;
    CUresult status = driver.cuMemAlloc_v2(&stand_in, 1);
    if (status == CUDA_SUCCESS)
        status = driver.cuMemFree_v2(stand_in);
    else if (status == CUDA_ERROR_OUT_OF_MEMORY) /* a free needs no memory */
        status = captures_are_open() ? CUDA_SUCCESS : driver.cuCtxSynchronize();
    else if (status == CUDA_ERROR_CONTEXT_IS_DESTROYED) /* a signal handler has reset the device */
        status = CUDA_SUCCESS;
    driver_pop_context();
    return status;
}

CUresult arena_free_if_driver_would(const struct call *call, uint64_t addr)
{
    shim_lock();
    const struct allocation *entry = allocation_at(BY_ADDRESS, addr);
    struct context *owner = entry ? entry->context : NULL;
    CUresult status = CUDA_SUCCESS;
    if (owner && !owner->closing) {
        context_use(owner);
        shim_unlock();
        status = arena_wait_as_free_would(owner->handle);
        shim_lock();
        context_end_use(owner);
    }
    shim_unlock();
    if (shim_is_abandoned) /* an exit from a signal handler has dropped the table */
        return CUDA_SUCCESS;
    return status == CUDA_SUCCESS ? arena_free_without_wait(call, addr) : status;
}

struct found_block {
    CUdeviceptr base; /* 0 if the address is in no block */
    size_t size;
    CUcontext context;
    int device;
    uint32_t serial;
    bool sync_memops, exportable;
};

static struct found_block block_around(uint64_t addr)
{
    struct found_block block = {0};
    shim_lock();
    const struct allocation *entry = allocation_in_arena_around(addr);
    if (entry)
        block = (struct found_block){addr_map_key(entry),
                                     entry->size,
                                     entry->context->handle,
                                     entry->device,
                                     entry->serial,
                                     entry->sync_memops,
                                     entry->context->arena->properties.requestedHandleTypes &&
                                         !entry->context->swap};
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

#define ANSWER(type, answer) (*(type *)value = (answer), true)

/* The pointer attributes for which the driver would describe the chunk, not the block. False for
 * any other attribute. */
static bool describe_block(void *value, CUpointer_attribute attribute, struct found_block block)
{
    uint64_t first_page = block.base - block.base % DRIVER_PAGE_BYTES;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return ANSWER(CUdeviceptr, block.base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return ANSWER(size_t, block.size);
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        return ANSWER(CUdeviceptr, first_page);
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        return ANSWER(size_t, round_up(block.base + block.size, DRIVER_PAGE_BYTES) - first_page);
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return ANSWER(CUcontext, block.context);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        return ANSWER(unsigned long long, BLOCK_ID_BASE + block.serial);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        return ANSWER(unsigned, block.sync_memops);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return ANSWER(unsigned, block.exportable);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return ANSWER(uint64_t, CU_MEM_HANDLE_TYPE_NONE);
    case CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE: /* cuMemAlloc's are, engine or not */
        return ANSWER(unsigned, settings.swap == SWAP_OFF);
    default:
        return false;
    }
}

/* The attributes that the driver gets wrong while the block's page is on the host, or unmapped. */
static bool describe_location(void *value, CUpointer_attribute attribute, uint64_t addr,
                              struct found_block block)
{
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return ANSWER(unsigned, CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return ANSWER(int, block.device);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return ANSWER(CUdeviceptr, addr);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return ANSWER(unsigned, false);
    default:
        return false;
    }
}

static bool describe(void *value, CUpointer_attribute attribute, uint64_t addr)
{
    struct found_block block = arena_has(addr) ? block_around(addr) : (struct found_block){0};
    return block.base && (describe_block(value, attribute, block) ||
                          describe_location(value, attribute, addr, block));
}

bool arena_describe_swapped(void *value, CUpointer_attribute attribute, uint64_t addr)
{
    return settings.swap != SWAP_OFF && describe(value, attribute, addr);
}

void arena_correct_attribute(void *value, CUpointer_attribute attribute, uint64_t addr)
{
    /* Triton asks for this before each launch, so skip the look-up if the answer is right. */
    if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_POINTER || *(CUdeviceptr *)value != addr)
        describe(value, attribute, addr);
}

/* The context's flag does for all of its mapped memory what the attribute does for one block. It
 * stays set, since it only makes some copies and fills wait that otherwise might not. */
static CUresult set_context_sync_memops(CUcontext context)
{
    unsigned flags;
    CUresult status = driver.cuCtxPushCurrent_v2(context);
    if (status != CUDA_SUCCESS)
        return status;
    status = driver.cuCtxGetFlags(&flags);
    if (status == CUDA_SUCCESS && !(flags & CU_CTX_SYNC_MEMOPS))
        status = driver.cuCtxSetFlags(flags | CU_CTX_SYNC_MEMOPS);
    driver_pop_context();
    return status;
}

CUresult arena_set_sync_memops(uint64_t addr, bool on)
{
    struct found_block block = block_around(addr);
    if (!block.base)
        return CUDA_ERROR_INVALID_VALUE;
    CUresult status = on ? set_context_sync_memops(block.context) : CUDA_SUCCESS;
    shim_lock();
    struct allocation *entry = allocation_again(BY_ADDRESS, block.base, block.serial);
    if (entry && status == CUDA_SUCCESS)
        entry->sync_memops = on;
    shim_unlock();
    return status;
}

atomic_bool arenas_are_aliased;

bool arena_refuses_alias(uint64_t addr)
{
    static atomic_flag explained = ATOMIC_FLAG_INIT;
    if (!arena_has(addr))
        return false;
    if (settings.swap != SWAP_AUTO) {
        arenas_are_aliased = true;
        return GATED(false); /* a pause that came first has then mapped the memory again */
    }
    if (!atomic_flag_test_and_set(&explained))
        log_error("the memory behind a block moves under MEMPOOL_SWAP=auto, so it can't be given "
                  "out; try MEMPOOL_SWAP=spill");
    return true;
}
