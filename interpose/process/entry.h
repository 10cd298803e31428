/* What a pause needs of each hooked call as it enters the shim. A call is named by its offset in
 * struct driver, so that both tables fold away in its wrapper. Any thread may call. */
#pragma once

#include <stddef.h>

#include "base/control/pause.h"
#include "base/macros.h"
#include "interpose/cuda/driver/driver.h"

#define CALL_ID(symbol) offsetof(struct driver, symbol)

/* While any of these is set, calls take a slow path. They share a word so that a process that is
 * never paused tests only one. */
enum { ENTRY_DRIVER_UNKNOWN = 1, ENTRY_ARENA_EVICTED = 2, ENTRY_DRIVER_LOCKED = 4 };
extern HIDDEN atomic_uint entry_flags;

/* Whether the call may run while the arena is on the host: it takes no device memory, and either
 * uses none or goes through the submissions' gate where it does. */
ALWAYS_INLINE bool entry_needs_no_memory(size_t call)
{
    switch (call) {
    case CALL_ID(cuInit):
    case CALL_ID(cuGetProcAddress):
    case CALL_ID(cuGetProcAddress_v2):
    case CALL_ID(cuMemGetInfo_v2):
    case CALL_ID(cuPointerGetAttribute):
    case CALL_ID(cuPointerGetAttributes):
    case CALL_ID(cuCtxSynchronize):
    case CALL_ID(cuCtxSynchronize_v2):
    case CALL_ID(cuStreamSynchronize):
    case CALL_ID(cuStreamSynchronize_ptsz):
    case CALL_ID(cuEventSynchronize):
    case CALL_ID(cuMemFree_v2):
    case CALL_ID(cuMemFreeHost):
    case CALL_ID(cuMemHostUnregister):
    case CALL_ID(cuMemUnmap):
    case CALL_ID(cuMemRelease):
    case CALL_ID(cuEventDestroy):
    case CALL_ID(cuEventDestroy_v2):
    case CALL_ID(cuStreamDestroy):
    case CALL_ID(cuStreamDestroy_v2):
    case CALL_ID(cuGraphExecDestroy):
    case CALL_ID(cuModuleUnload):
    case CALL_ID(cuLibraryUnload):
    case CALL_ID(cuCtxDestroy):
    case CALL_ID(cuCtxDestroy_v2):
    case CALL_ID(cuDevicePrimaryCtxRelease):
    case CALL_ID(cuDevicePrimaryCtxRelease_v2):
    case CALL_ID(cuDevicePrimaryCtxReset):
    case CALL_ID(cuDevicePrimaryCtxReset_v2):
        return true;
    default:
        return false;
    }
}

/* Why the driver's checkpoint is unsafe once the call has been made. NVIDIA says that it may leave
 * such a process unusable, so it must not even be tried. */
ALWAYS_INLINE enum pause_reason entry_obstacle_of(size_t call)
{
    switch (call) {
    case CALL_ID(cuMemAllocManaged):
    case CALL_ID(cuLibraryGetManaged):
        return REASON_MANAGED;
    case CALL_ID(cuIpcGetMemHandle):
    case CALL_ID(cuIpcOpenMemHandle):
    case CALL_ID(cuIpcOpenMemHandle_v2):
    case CALL_ID(cuIpcGetEventHandle):
    case CALL_ID(cuIpcOpenEventHandle):
    case CALL_ID(cuMemGetHandleForAddressRange):
    case CALL_ID(cuMemExportToShareableHandle):
    case CALL_ID(cuMemImportFromShareableHandle):
    case CALL_ID(cuMemPoolExportToShareableHandle):
    case CALL_ID(cuMemPoolImportFromShareableHandle):
    case CALL_ID(cuMulticastCreate):
    case CALL_ID(cuLogicalEndpointCreate):
    case CALL_ID(cuLogicalEndpointImport):
    case CALL_ID(cuImportExternalMemory):
    case CALL_ID(cuImportExternalSemaphore):
    case CALL_ID(cuGraphicsMapResources):
    case CALL_ID(cuGraphicsMapResources_ptsz):
        return REASON_SHARED;
    default:
        return REASON_NONE;
    }
}

/* The latest obstacle. It is set before the driver sees the call, and never cleared. */
extern _Atomic enum pause_reason entry_obstacle;
