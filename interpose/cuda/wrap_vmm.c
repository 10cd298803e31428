/* Virtual memory management (cuMemCreate, cuMemMap) is traced but not pooled. A handle's memory is
 * counted once, until the handle is released and its last mapping is gone. */
#include "interpose/core/arena_blocks.h"
#include "interpose/cuda/handlers.h"
#include "interpose/memory/address.h"
#include "interpose/memory/forward.h"
#include "interpose/process/lock.h"
#include "interpose/process/process.h"

struct vmm_mapping {
    uint64_t size;
    uint64_t handle;
    uint32_t serial; /* of the handle's entry; 0 for one that was imported */
    int8_t device;
    uint8_t memory;
};

/* By address. Only cuMemUnmap ends a mapping, so no entry goes stale. A forked child can't use
 * CUDA, and so never reads its parent's entries. */
static struct addr_map mappings = ADDR_MAP_OF(struct vmm_mapping);

/* NO_DEVICE for host memory. */
static int device_of(CUmemLocation location)
{
    if (location.type == CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN)
        return (uint8_t)location.id; /* localized.deviceId; the next byte is the domain */
    return location.type == CU_MEM_LOCATION_TYPE_DEVICE ? location.id : NO_DEVICE;
}

CUresult hooked_mem_create(REAL(cuMemCreate) real, CUmemGenericAllocationHandle *out, size_t size,
                           const CUmemAllocationProp *properties, unsigned long long flags)
{
    if (!properties)
        return real(out, size, properties, flags);
    int device = device_of(properties->location);
    struct alloc_request request = request_new(device == NO_DEVICE ? MEMORY_PINNED : MEMORY_DEVICE,
                                               VIA_VMM, device, size, size);
    return FORWARD_REQUEST(&request, real(out, size, properties, flags), *out);
}

CUresult hooked_mem_retain(REAL(cuMemRetainAllocationHandle) real,
                           CUmemGenericAllocationHandle *out, void *addr)
{
    addr = (void *)address_if_mapped_by_program((uintptr_t)addr);
    if (arena_refuses_alias((uintptr_t)addr))
        return CUDA_ERROR_NOT_SUPPORTED;
    CUresult status = real(out, addr);
    if (status != CUDA_SUCCESS)
        return status;
    shim_lock();
    struct allocation *entry = allocation_at(BY_HANDLE, *out);
    if (entry)
        entry->references++;
    shim_unlock();
    return status;
}

/* Evaluates `call`, which binds the physical memory behind `addr` to a second address. */
#define BINDING(addr, call) \
    (arena_refuses_alias(addr) ? CUDA_ERROR_NOT_SUPPORTED : RETRYING(SOME_DEVICE, call))

CUresult hooked_multicast_bind(REAL(cuMulticastBindAddr) real, CUmemGenericAllocationHandle group,
                               size_t offset, CUdeviceptr addr, size_t size,
                               unsigned long long flags)
{
    return BINDING(addr, real(group, offset, address_unless_freed(addr), size, flags));
}

CUresult hooked_multicast_bind_v2(REAL(cuMulticastBindAddr_v2) real,
                                  CUmemGenericAllocationHandle group, CUdevice device,
                                  size_t offset, CUdeviceptr addr, size_t size,
                                  unsigned long long flags)
{
    return BINDING(addr, real(group, device, offset, address_unless_freed(addr), size, flags));
}

CUresult hooked_endpoint_bind(REAL(cuLogicalEndpointBindAddr) real, CUlogicalEndpointId endpoint,
                              CUdevice device, cuuint64_t offset, void *pointer, cuuint64_t size,
                              unsigned long long flags)
{
    CUdeviceptr addr = address_unless_freed((uintptr_t)pointer);
    return BINDING(addr, real(endpoint, device, offset, (void *)addr, size, flags));
}

CUresult hooked_mem_release(REAL(cuMemRelease) real, CUmemGenericAllocationHandle handle)
{
    return FORWARD_FREE(BY_HANDLE, handle, real(handle));
}

static void record_mapping(const struct call *call, enum event_kind kind,
                           const struct vmm_mapping *mapping)
{
    struct event event = call_event(call, kind, call_clock_ns(call));
    event.addr = addr_map_key(mapping);
    event.size = mapping->size;
    event.device = mapping->device;
    event.memory = mapping->memory;
    event.via = VIA_VMM;
    recorder_put(&event);
}

CUresult hooked_mem_map(REAL(cuMemMap) real, CUdeviceptr addr, size_t size, size_t offset,
                        CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    struct alloc_request request = request_new(MEMORY_DEVICE, VIA_VMM, CURRENT_DEVICE, size, 0);
    CUresult status = RETRYING(SOME_DEVICE, real(addr, size, offset, handle, flags));
    if (status != CUDA_SUCCESS)
        return status;

    shim_lock();
    struct vmm_mapping *mapping = addr_map_put(&mappings, addr);
    struct allocation *entry = allocation_at(BY_HANDLE, handle);
    if (mapping) {
        const struct allocation *what = entry ? entry : &request.what;
        *mapping = (struct vmm_mapping){size, handle, what->serial, what->device, what->memory};
        if (entry)
            entry->references++;
        record_mapping(&request.call, EVENT_MAP, mapping);
    }
    shim_unlock();
    return status;
}

/* One call may unmap several mappings that lie end to end. */
CUresult hooked_mem_unmap(REAL(cuMemUnmap) real, CUdeviceptr addr, size_t size)
{
    struct call call = call_begin();
    frees_in_flight++; /* the mapping may be all that keeps a released handle's memory */
    CUresult status = real(addr, size);
    if (status != CUDA_SUCCESS) {
        frees_in_flight--;
        return status;
    }

    shim_lock();
    frees_in_flight--;
    struct vmm_mapping *mapping;
    for (uint64_t end = addr + size; addr < end && (mapping = addr_map_get(&mappings, addr));) {
        record_mapping(&call, EVENT_UNMAP, mapping);
        call = call_begin();
        struct allocation *entry = allocation_again(BY_HANDLE, mapping->handle, mapping->serial);
        if (entry)
            allocation_unreference(entry, &call);
        addr += mapping->size;
        addr_map_remove(&mappings, mapping);
    }
    shim_unlock();
    return status;
}
