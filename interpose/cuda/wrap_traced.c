/* Managed memory, host registration and IPC imports are traced but not pooled. */
#include "interpose/control/imports.h"
#include "interpose/cuda/handlers.h"
#include "interpose/memory/forward.h"
#include "interpose/process/lock.h"

CUresult hooked_mem_alloc_managed(REAL(cuMemAllocManaged) real, CUdeviceptr *out, size_t size,
                                  unsigned flags)
{
    struct alloc_request request =
        request_new(MEMORY_MANAGED, VIA_MALLOC, CURRENT_DEVICE, size, size);
    return FORWARD_REQUEST(&request, real(out, size, flags), *out);
}

CUresult hooked_host_register(REAL(cuMemHostRegister_v2) real, void *addr, size_t size,
                              unsigned flags)
{
    struct alloc_request request = request_new(MEMORY_PINNED, VIA_REGISTER, NO_DEVICE, size, size);
    return FORWARD_REQUEST(&request, real(addr, size, flags), addr);
}

CUresult hooked_host_unregister(REAL(cuMemHostUnregister) real, void *addr)
{
    return FORWARD_FREE(BY_ADDRESS, addr, real(addr));
}

/* cuIpcOpenMemHandle on an open handle gives the same address, and takes one more close. */
static bool count_reopening(CUdeviceptr addr)
{
    shim_lock();
    struct allocation *entry = allocation_at(BY_ADDRESS, addr);
    bool reopened = entry && entry->via == VIA_IPC;
    if (reopened)
        entry->references++;
    shim_unlock();
    return reopened;
}

CUresult hooked_ipc_open(REAL(cuIpcOpenMemHandle_v2) real, CUdeviceptr *out, CUipcMemHandle handle,
                         unsigned flags)
{
    struct alloc_request request = request_new(MEMORY_DEVICE, VIA_IPC, CURRENT_DEVICE, 0, 0);
    CUresult status =
        RETRYING(SOME_DEVICE, imports_is_arena_handle(&handle) ? imports_open(out, &handle, flags)
                                                               : real(out, handle, flags));
    if (status != CUDA_SUCCESS || count_reopening(*out))
        return status;
    CUdeviceptr base;
    driver.cuMemGetAddressRange_v2(&base, &request.what.size, *out);
    imports_correct_range(&base, &request.what.size, *out);
    return request_finish(&request, status, *out);
}

CUresult hooked_ipc_close(REAL(cuIpcCloseMemHandle) real, CUdeviceptr addr)
{
    return FORWARD_FREE(BY_ADDRESS, addr, imports_have(addr) ? imports_close(addr) : real(addr));
}
