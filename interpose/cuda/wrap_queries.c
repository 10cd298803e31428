/* Queries answer as they would without a pool: the cache counts as free, a block has its requested
 * size, and a freed one is unknown. A block that is exported is never reused (rules 1, 2 and 7). */
#include "interpose/control/exports.h"
#include "interpose/control/imports.h"
#include "interpose/core/allocations.h"
#include "interpose/core/arena_blocks.h"
#include "interpose/core/reclaim.h"
#include "interpose/core/state/order.h"
#include "interpose/core/state/pages.h"
#include "interpose/core/stream_frees.h"
#include "interpose/cuda/handlers.h"
#include "interpose/memory/address.h"
#include "interpose/process/lock.h"
#include "interpose/process/process.h"
#include "interpose/process/sharing.h"
#include "pool/size_class.h"

/* Other threads may have cached more since the driver answered, so the sum is capped. */
static uint64_t with_cache_as_free(int ordinal, uint64_t free_bytes)
{
    const struct device *device = &devices[ordinal];
    shim_lock();
    uint64_t cached = reclaimable_bytes(ordinal),
             in_use = minus_or_zero(device->held_bytes, cached);
    uint64_t allowed = minus_or_zero(settings.limit_bytes, in_use);
    allowed -= allowed % DRIVER_PAGE_BYTES;
    if (device->budget.capacity_bytes)
        allowed = min_u64(allowed, minus_or_zero(device->budget.capacity_bytes, in_use));
    free_bytes += pages_releasable_bytes(device, cached);
    free_bytes = minus_or_zero(free_bytes, device->evicted_bytes); /* it will come back */
    shim_unlock();
    return min_u64(free_bytes, allowed);
}

CUresult hooked_mem_get_info(REAL(cuMemGetInfo_v2) real, size_t *free_bytes, size_t *total_bytes)
{
    stream_frees_collect();
    CUresult status = real(free_bytes, total_bytes);
    int device = status == CUDA_SUCCESS && process_is_active() ? device_current() : NO_DEVICE;
    if (device == NO_DEVICE)
        return status;
    if (total_bytes)
        *total_bytes = min_u64(*total_bytes, settings.limit_bytes);
    if (free_bytes)
        *free_bytes = with_cache_as_free(device, *free_bytes);
    return status;
}

/* Reduces the driver's `*size` for the block at `base` to the requested size. False if `addr` is
 * then outside the block, or the block has been freed. */
static bool clamp_to_request(CUdeviceptr base, size_t *size, CUdeviceptr addr)
{
    shim_lock();
    const struct allocation *entry = allocation_at(BY_ADDRESS, base);
    if (entry && entry->via == VIA_MALLOC)
        *size = entry->state == STATE_CACHED ? 0 : entry->size;
    shim_unlock();
    return !entry || addr - base < *size;
}

CUresult hooked_get_address_range(REAL(cuMemGetAddressRange_v2) real, CUdeviceptr *base_out,
                                  size_t *size_out, CUdeviceptr addr)
{
    if (arena_has(addr))
        return arena_block_range(base_out, size_out, addr);
    CUdeviceptr base;
    size_t size;
    CUresult status = real(&base, &size, addr);
    if (status != CUDA_SUCCESS)
        return status;
    if (!clamp_to_request(base, &size, addr) || !imports_correct_range(&base, &size, addr))
        return CUDA_ERROR_NOT_FOUND;
    if (base_out)
        *base_out = base;
    if (size_out)
        *size_out = size;
    return status;
}

/* A barrier can't hold back another process, so exporting a reused block first waits for the work
 * of its previous owner. */
static CUresult mark_exported(CUresult status, CUdeviceptr addr)
{
    if (status != CUDA_SUCCESS)
        return status;
    sharing_note("exported or registered a block");
    if (arena_has(addr))
        return status;
    CUdeviceptr base = address_base(addr);
    shim_lock();
    struct allocation *entry = allocation_at(BY_ADDRESS, base);
    if (entry && entry->pooled && entry->state == STATE_LIVE && !entry->exported) {
        entry->exported = true;
        if (entry->context->has_deferred_frees && entry->memory == MEMORY_DEVICE &&
            entry->block->hit)
            order_wait_for_fence(entry->context);
    }
    shim_unlock();
    return status;
}

/* Evaluates `call`, in which the driver looks up the mapping under `addr`. Live blocks are
 * unmapped while a chunk is split and during a pause, but only while the gate is closed. */
#define WHILE_MAPPED(addr, call) (arena_has(addr) ? GATED(call) : (call))

static void correct_attribute(void *value, CUpointer_attribute attribute, CUdeviceptr addr)
{
    if (attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE)
        clamp_to_request(address_base(addr), value, addr);
    if (attribute == CU_POINTER_ATTRIBUTE_P2P_TOKENS) /* asking sets SYNC_MEMOPS on the block */
        mark_exported(CUDA_SUCCESS, addr);
    if (attribute == CU_POINTER_ATTRIBUTE_P2P_TOKENS && arena_has(addr))
        arena_set_sync_memops(addr, true);
    arena_correct_attribute(value, attribute, addr);
    imports_correct_attribute(value, attribute, addr);
}

static CUresult get_attribute(REAL(cuPointerGetAttribute) real, void *value,
                              CUpointer_attribute attribute, CUdeviceptr addr)
{
    addr = address_unless_freed(addr);
    CUresult status = real(value, attribute, addr);
    if (status == CUDA_SUCCESS)
        correct_attribute(value, attribute, addr);
    else if (status == CUDA_ERROR_INVALID_VALUE && value &&
             arena_describe_swapped(value, attribute, addr))
        return CUDA_SUCCESS;
    return status;
}

CUresult hooked_pointer_attribute(REAL(cuPointerGetAttribute) real, void *value,
                                  CUpointer_attribute attribute, CUdeviceptr addr)
{
    return WHILE_MAPPED(addr, get_attribute(real, value, attribute, addr));
}

static CUresult get_attributes(REAL(cuPointerGetAttributes) real, unsigned count,
                               CUpointer_attribute *attributes, void **values, CUdeviceptr addr)
{
    CUdeviceptr queried = address_unless_freed(addr);
    CUresult status = real(count, attributes, values, queried);
    for (unsigned i = 0; status == CUDA_SUCCESS && i < count; i++) {
        bool may_echo = attributes[i] == CU_POINTER_ATTRIBUTE_HOST_POINTER ||
                        attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_POINTER;
        if (queried == addr)
            correct_attribute(values[i], attributes[i], addr);
        else if (may_echo && *(CUdeviceptr *)values[i] == queried)
            *(CUdeviceptr *)values[i] = addr;
    }
    return status;
}

CUresult hooked_pointer_attributes(REAL(cuPointerGetAttributes) real, unsigned count,
                                   CUpointer_attribute *attributes, void **values, CUdeviceptr addr)
{
    return WHILE_MAPPED(addr, get_attributes(real, count, attributes, values, addr));
}

CUresult hooked_pointer_set_attribute(REAL(cuPointerSetAttribute) real, const void *value,
                                      CUpointer_attribute attribute, CUdeviceptr addr)
{
    if (arena_has(addr) && value && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
        return GATED(mark_exported(arena_set_sync_memops(addr, *(const unsigned *)value), addr));
    return mark_exported(real(value, attribute, address_unless_freed(addr)), addr);
}

CUresult hooked_host_flags(REAL(cuMemHostGetFlags) real, unsigned *flags, void *addr)
{
    return real(flags, (void *)address_unless_freed((uintptr_t)addr));
}

CUresult hooked_host_device_pointer(REAL(cuMemHostGetDevicePointer_v2) real, CUdeviceptr *out,
                                    void *addr, unsigned flags)
{
    return real(out, (void *)address_unless_freed((uintptr_t)addr), flags);
}

CUresult hooked_get_access(REAL(cuMemGetAccess) real, unsigned long long *flags,
                           const CUmemLocation *location, CUdeviceptr addr)
{
    return WHILE_MAPPED(addr, real(flags, location, address_if_mapped_by_program(addr)));
}

CUresult hooked_ipc_export(REAL(cuIpcGetMemHandle) real, CUipcMemHandle *handle, CUdeviceptr addr)
{
    addr = address_unless_freed(addr);
    CUresult status = arena_has(addr) ? exports_get_handle(handle, addr)
                                      : RETRYING(SOME_DEVICE, real(handle, addr));
    return mark_exported(status, addr);
}

CUresult hooked_range_export(REAL(cuMemGetHandleForAddressRange) real, void *handle,
                             CUdeviceptr addr, size_t size, CUmemRangeHandleType type,
                             unsigned long long flags)
{
    addr = address_unless_freed(addr);
    if (arena_refuses_alias(addr))
        return CUDA_ERROR_NOT_SUPPORTED;
    return WHILE_MAPPED(addr, mark_exported(real(handle, addr, size, type, flags), addr));
}
