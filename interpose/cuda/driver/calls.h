/* The one table of driver calls. A row is the symbol, how it is treated, and its parameter types.
 *
 *   HOOKED(symbol, handler, ...)  goes to `handler(real, ...)`; versions of a call share a handler
 *   RETRIED(symbol, ...)          may need device memory: if out of it, our cache is freed for a
 * retry MEASURED(symbol, use, ...)    the same, and what it takes or gives back is measured; `use`
 * is a struct driver_use, made from the arguments a1, a2... USED(symbol, ...)             not
 * hooked: the shim only calls it */
#pragma once

#include "interpose/cuda/driver/newer_types.h"

#include "interpose/cuda/driver/stream_calls.h"

/* cuda.h renames these to their newest versions, but programs still reach the older ones. */
#undef cuCtxCreate
#undef cuCtxDestroy
#undef cuDevicePrimaryCtxRelease
#undef cuDevicePrimaryCtxReset
#undef cuEventDestroy
#undef cuGetProcAddress
#undef cuGraphAddNode
#undef cuGraphExecUpdate
#undef cuGraphInstantiate
#undef cuIpcOpenMemHandle
#undef cuMemHostRegister
#undef cuStreamDestroy

/* clang-format off */
#define LAUNCH_TYPES CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    unsigned, CUstream, void **
#define LIBRARY_TYPES CUjit_option *, void **, unsigned, CUlibraryOption *, void **, unsigned
#define BLOCK_SIZE_TYPES int *, int *, CUfunction, CUoccupancyB2DSize, size_t, int
#define NODE_TYPES CUgraphNode *, CUgraph, const CUgraphNode *, size_t
#define ADD_NODE_TYPES CUgraphNode *, CUgraph, const CUgraphNode *, const CUgraphEdgeData *, \
    size_t, CUgraphNodeParams *

#define DRIVER_CALLS(HOOKED, RETRIED, MEASURED, USED) \
    HOOKED(cuInit, hooked_init, unsigned) \
    HOOKED(cuGetProcAddress, hooked_get_proc_address, const char *, void **, int, cuuint64_t) \
    HOOKED(cuGetProcAddress_v2, hooked_get_proc_address_v2, const char *, void **, int, \
           cuuint64_t, CUdriverProcAddressQueryResult *) \
    HOOKED(cuProfilerStart, hooked_profiler_start) \
    HOOKED(cuProfilerStop, hooked_profiler_stop) \
    /* Pooled */ \
    HOOKED(cuMemAlloc_v2, hooked_mem_alloc, CUdeviceptr *, size_t) \
    HOOKED(cuMemAllocPitch_v2, hooked_mem_alloc_pitch, CUdeviceptr *, size_t *, size_t, size_t, \
           unsigned) \
    HOOKED(cuMemFree_v2, hooked_mem_free, CUdeviceptr) \
    HOOKED(cuMemAllocHost_v2, hooked_mem_alloc_host, void **, size_t) \
    HOOKED(cuMemHostAlloc, hooked_mem_host_alloc, void **, size_t, unsigned) \
    HOOKED(cuMemFreeHost, hooked_mem_free_host, void *) \
    /* Traced but not pooled */ \
    HOOKED(cuMemAllocManaged, hooked_mem_alloc_managed, CUdeviceptr *, size_t, unsigned) \
    HOOKED(cuMemHostRegister, hooked_host_register, void *, size_t, unsigned) \
    HOOKED(cuMemHostRegister_v2, hooked_host_register, void *, size_t, unsigned) \
    HOOKED(cuMemHostUnregister, hooked_host_unregister, void *) \
    HOOKED(cuIpcOpenMemHandle, hooked_ipc_open, CUdeviceptr *, CUipcMemHandle, unsigned) \
    HOOKED(cuIpcOpenMemHandle_v2, hooked_ipc_open, CUdeviceptr *, CUipcMemHandle, unsigned) \
    HOOKED(cuIpcCloseMemHandle, hooked_ipc_close, CUdeviceptr) \
    HOOKED(cuArrayCreate_v2, hooked_array_create, CUarray *, const CUDA_ARRAY_DESCRIPTOR *) \
    HOOKED(cuArray3DCreate_v2, hooked_array_3d_create, CUarray *, const CUDA_ARRAY3D_DESCRIPTOR *) \
    HOOKED(cuArrayDestroy, hooked_array_destroy, CUarray) \
    HOOKED(cuMipmappedArrayCreate, hooked_mipmap_create, CUmipmappedArray *, \
           const CUDA_ARRAY3D_DESCRIPTOR *, unsigned) \
    HOOKED(cuMipmappedArrayDestroy, hooked_mipmap_destroy, CUmipmappedArray) \
    HOOKED(cuMemAllocAsync, hooked_alloc_async, CUdeviceptr *, size_t, CUstream) \
    HOOKED(cuMemAllocAsync_ptsz, hooked_alloc_async, CUdeviceptr *, size_t, CUstream) \
    HOOKED(cuMemAllocFromPoolAsync, hooked_alloc_from_pool, CUdeviceptr *, size_t, CUmemoryPool, \
           CUstream) \
    HOOKED(cuMemAllocFromPoolAsync_ptsz, hooked_alloc_from_pool, CUdeviceptr *, size_t, \
           CUmemoryPool, CUstream) \
    HOOKED(cuMemFreeAsync, hooked_free_async, CUdeviceptr, CUstream) \
    HOOKED(cuMemFreeAsync_ptsz, hooked_free_async, CUdeviceptr, CUstream) \
    HOOKED(cuMemPoolTrimTo, hooked_pool_trim, CUmemoryPool, size_t) \
    HOOKED(cuMemPoolDestroy, hooked_pool_destroy, CUmemoryPool) \
    HOOKED(cuDeviceGraphMemTrim, hooked_graph_trim, CUdevice) \
    HOOKED(cuMemCreate, hooked_mem_create, CUmemGenericAllocationHandle *, size_t, \
           const CUmemAllocationProp *, unsigned long long) \
    HOOKED(cuMemRetainAllocationHandle, hooked_mem_retain, CUmemGenericAllocationHandle *, void *) \
    HOOKED(cuMemRelease, hooked_mem_release, CUmemGenericAllocationHandle) \
    HOOKED(cuMemMap, hooked_mem_map, CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, \
           unsigned long long) \
    HOOKED(cuMulticastBindAddr, hooked_multicast_bind, CUmemGenericAllocationHandle, size_t, \
           CUdeviceptr, size_t, unsigned long long) \
    HOOKED(cuMulticastBindAddr_v2, hooked_multicast_bind_v2, CUmemGenericAllocationHandle, \
           CUdevice, size_t, CUdeviceptr, size_t, unsigned long long) \
    HOOKED(cuLogicalEndpointBindAddr, hooked_endpoint_bind, CUlogicalEndpointId, CUdevice, \
           cuuint64_t, void *, cuuint64_t, unsigned long long) \
    HOOKED(cuMemUnmap, hooked_mem_unmap, CUdeviceptr, size_t) \
    /* Queries and exports */ \
    HOOKED(cuMemGetInfo_v2, hooked_mem_get_info, size_t *, size_t *) \
    HOOKED(cuMemGetAddressRange_v2, hooked_get_address_range, CUdeviceptr *, size_t *, CUdeviceptr) \
    HOOKED(cuPointerGetAttribute, hooked_pointer_attribute, void *, CUpointer_attribute, \
           CUdeviceptr) \
    HOOKED(cuPointerGetAttributes, hooked_pointer_attributes, unsigned, CUpointer_attribute *, \
           void **, CUdeviceptr) \
    HOOKED(cuPointerSetAttribute, hooked_pointer_set_attribute, const void *, CUpointer_attribute, \
           CUdeviceptr) \
    HOOKED(cuMemHostGetFlags, hooked_host_flags, unsigned *, void *) \
    HOOKED(cuMemHostGetDevicePointer_v2, hooked_host_device_pointer, CUdeviceptr *, void *, \
           unsigned) \
    HOOKED(cuMemGetAccess, hooked_get_access, unsigned long long *, const CUmemLocation *, \
           CUdeviceptr) \
    HOOKED(cuIpcGetMemHandle, hooked_ipc_export, CUipcMemHandle *, CUdeviceptr) \
    HOOKED(cuMemGetHandleForAddressRange, hooked_range_export, void *, CUdeviceptr, size_t, \
           CUmemRangeHandleType, unsigned long long) \
    /* Contexts */ \
    HOOKED(cuCtxCreate, hooked_ctx_create, CUcontext *, unsigned, CUdevice) \
    HOOKED(cuCtxCreate_v2, hooked_ctx_create, CUcontext *, unsigned, CUdevice) \
    HOOKED(cuCtxCreate_v3, hooked_ctx_create_v3, CUcontext *, CUexecAffinityParam *, int, unsigned, \
           CUdevice) \
    HOOKED(cuCtxCreate_v4, hooked_ctx_create_v4, CUcontext *, CUctxCreateParams *, unsigned, \
           CUdevice) \
    HOOKED(cuCtxDestroy, hooked_ctx_destroy, CUcontext) \
    HOOKED(cuCtxDestroy_v2, hooked_ctx_destroy, CUcontext) \
    HOOKED(cuCtxAttach, hooked_ctx_attach, CUcontext *, unsigned) \
    HOOKED(cuCtxDetach, hooked_ctx_detach, CUcontext) \
    HOOKED(cuDevicePrimaryCtxRetain, hooked_primary_retain, CUcontext *, CUdevice) \
    HOOKED(cuDevicePrimaryCtxRelease, hooked_primary_release, CUdevice) \
    HOOKED(cuDevicePrimaryCtxRelease_v2, hooked_primary_release, CUdevice) \
    HOOKED(cuDevicePrimaryCtxReset, hooked_primary_reset, CUdevice) \
    HOOKED(cuDevicePrimaryCtxReset_v2, hooked_primary_reset, CUdevice) \
    HOOKED(cuGreenCtxDestroy, hooked_green_destroy, CUgreenCtx) \
    HOOKED(cuCtxEnablePeerAccess, hooked_enable_peer, CUcontext, unsigned) \
    HOOKED(cuCtxDisablePeerAccess, hooked_disable_peer, CUcontext) \
    HOOKED(cuCtxSynchronize, hooked_ctx_synchronize) \
    HOOKED(cuCtxSynchronize_v2, hooked_ctx_synchronize_v2, CUcontext) \
    HOOKED(cuStreamSynchronize, hooked_stream_synchronize, CUstream) \
    HOOKED(cuStreamSynchronize_ptsz, hooked_stream_synchronize, CUstream) \
    HOOKED(cuEventSynchronize, hooked_event_synchronize, CUevent) \
    /* Capture */ \
    BEGIN_CAPTURE_CALLS(STREAM_CALL_AS_HOOKED, HOOKED) \
    HOOKED(cuStreamEndCaptureToCig, hooked_end_cig_capture, CUstream) \
    HOOKED(cuStreamEndCaptureToCig_ptsz, hooked_end_cig_capture, CUstream) \
    HOOKED(cuStreamEndCapture, hooked_end_capture, CUstream, CUgraph *) \
    HOOKED(cuStreamEndCapture_ptsz, hooked_end_capture, CUstream, CUgraph *) \
    HOOKED(cuStreamDestroy, hooked_stream_destroy, CUstream) \
    HOOKED(cuStreamDestroy_v2, hooked_stream_destroy, CUstream) \
    /* Launches */ \
    HOOKED(cuLaunchKernel, hooked_launch, LAUNCH_TYPES, void **) \
    HOOKED(cuLaunchKernel_ptsz, hooked_launch, LAUNCH_TYPES, void **) \
    HOOKED(cuLaunchKernelEx, hooked_launch_ex, const CUlaunchConfig *, CUfunction, void **, void **) \
    HOOKED(cuLaunchKernelEx_ptsz, hooked_launch_ex, const CUlaunchConfig *, CUfunction, void **, \
           void **) \
    HOOKED(cuLaunchCooperativeKernel, hooked_launch_cooperative, LAUNCH_TYPES) \
    HOOKED(cuLaunchCooperativeKernel_ptsz, hooked_launch_cooperative, LAUNCH_TYPES) \
    OLD_LAUNCH_CALLS(STREAM_CALL_AS_HOOKED, HOOKED) \
    HOOKED(cuGraphLaunch, hooked_graph_launch, CUgraphExec, CUstream) \
    HOOKED(cuGraphLaunch_ptsz, hooked_graph_launch, CUgraphExec, CUstream) \
    HOOKED(cuGraphUpload, hooked_graph_launch, CUgraphExec, CUstream) \
    HOOKED(cuGraphUpload_ptsz, hooked_graph_launch, CUgraphExec, CUstream) \
    /* Other work on a stream */ \
    COPY_CALLS(STREAM_CALL_AS_HOOKED, HOOKED) \
    WAIT_CALLS(STREAM_CALL_AS_HOOKED, HOOKED) \
    /* Calls that take memory for the driver's own use */ \
    MEASURED(cuEventCreate, CREATES(VIA_EVENT, a1), CUevent *, unsigned) \
    MEASURED(cuEventDestroy, DESTROYS(VIA_EVENT, a1), CUevent) \
    MEASURED(cuEventDestroy_v2, DESTROYS(VIA_EVENT, a1), CUevent) \
    MEASURED(cuGraphExecDestroy, DESTROYS(VIA_GRAPH, a1), CUgraphExec) \
    MEASURED(cuModuleUnload, DESTROYS(VIA_MODULE, a1), CUmodule) \
    MEASURED(cuLibraryUnload, DESTROYS(VIA_MODULE, a1), CUlibrary) \
    MEASURED(cuStreamCreate, CREATES(VIA_STREAM, a1), CUstream *, unsigned) \
    MEASURED(cuStreamCreateWithPriority, CREATES(VIA_STREAM, a1), CUstream *, unsigned, int) \
    RETRIED(cuMemPoolCreate, CUmemoryPool *, const CUmemPoolProps *) \
    RETRIED(cuMemSetAccess, CUdeviceptr, size_t, const CUmemAccessDesc *, size_t) \
    RETRIED(cuMemPoolSetAccess, CUmemoryPool, const CUmemAccessDesc *, size_t) \
    RETRIED(cuMemPoolImportPointer, CUdeviceptr *, CUmemoryPool, CUmemPoolPtrExportData *) \
    RETRIED(cuMulticastCreate, CUmemGenericAllocationHandle *, const CUmulticastObjectProp *) \
    RETRIED(cuMulticastBindMem, CUmemGenericAllocationHandle, size_t, \
            CUmemGenericAllocationHandle, size_t, size_t, unsigned long long) \
    RETRIED(cuMulticastBindMem_v2, CUmemGenericAllocationHandle, CUdevice, size_t, \
            CUmemGenericAllocationHandle, size_t, size_t, unsigned long long) \
    RETRIED(cuLogicalEndpointCreate, CUlogicalEndpointId, const CUlogicalEndpointProp *) \
    RETRIED(cuLogicalEndpointBindMem, CUlogicalEndpointId, CUdevice, cuuint64_t, \
            CUmemGenericAllocationHandle, cuuint64_t, cuuint64_t, unsigned long long) \
    RETRIED(cuMemExportToShareableHandle, void *, CUmemGenericAllocationHandle, \
            CUmemAllocationHandleType, unsigned long long) \
    RETRIED(cuMemPoolExportToShareableHandle, void *, CUmemoryPool, CUmemAllocationHandleType, \
            unsigned long long) \
    RETRIED(cuMemImportFromShareableHandle, CUmemGenericAllocationHandle *, void *, \
            CUmemAllocationHandleType) \
    RETRIED(cuImportExternalMemory, CUexternalMemory *, const CUDA_EXTERNAL_MEMORY_HANDLE_DESC *) \
    RETRIED(cuExternalMemoryGetMappedBuffer, CUdeviceptr *, CUexternalMemory, \
            const CUDA_EXTERNAL_MEMORY_BUFFER_DESC *) \
    RETRIED(cuExternalMemoryGetMappedMipmappedArray, CUmipmappedArray *, CUexternalMemory, \
            const CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC *) \
    RETRIED(cuGraphAddMemAllocNode, CUgraphNode *, CUgraph, const CUgraphNode *, size_t, \
            CUDA_MEM_ALLOC_NODE_PARAMS *) \
    RETRIED(cuGraphAddNode, CUgraphNode *, CUgraph, const CUgraphNode *, size_t, \
            CUgraphNodeParams *) \
    RETRIED(cuGraphAddNode_v2, ADD_NODE_TYPES) \
    RETRIED(cuGraphAddNode_v3, ADD_NODE_TYPES) \
    RETRIED(cuLogicalEndpointImport, CUlogicalEndpointId, const void *, \
            CUlogicalEndpointIpcHandleType) \
    RETRIED(cuMemPoolImportFromShareableHandle, CUmemoryPool *, void *, CUmemAllocationHandleType, \
            unsigned long long) \
    RETRIED(cuImportExternalSemaphore, CUexternalSemaphore *, \
            const CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC *) \
    RETRIED(cuMemMapArrayAsync, CUarrayMapInfo *, unsigned, CUstream) \
    RETRIED(cuMemMapArrayAsync_ptsz, CUarrayMapInfo *, unsigned, CUstream) \
    RETRIED(cuGraphicsMapResources, unsigned, CUgraphicsResource *, CUstream) \
    RETRIED(cuGraphicsMapResources_ptsz, unsigned, CUgraphicsResource *, CUstream) \
    RETRIED(cuTexObjectCreate, CUtexObject *, const CUDA_RESOURCE_DESC *, \
            const CUDA_TEXTURE_DESC *, const CUDA_RESOURCE_VIEW_DESC *) \
    RETRIED(cuSurfObjectCreate, CUsurfObject *, const CUDA_RESOURCE_DESC *) \
    RETRIED(cuIpcOpenEventHandle, CUevent *, CUipcEventHandle) \
    RETRIED(cuIpcGetEventHandle, CUipcEventHandle *, CUevent) \
    MEASURED(cuGreenCtxStreamCreate, CREATES(VIA_STREAM, a1), CUstream *, CUgreenCtx, unsigned, \
             int) \
    MEASURED(cuGreenCtxCreate, RESIZES, CUgreenCtx *, CUdevResourceDesc, CUdevice, unsigned) \
    MEASURED(cuGraphInstantiate_v2, CREATES(VIA_GRAPH, a1), CUgraphExec *, CUgraph, \
             CUgraphNode *, char *, size_t) \
    MEASURED(cuGraphInstantiate, CREATES(VIA_GRAPH, a1), CUgraphExec *, CUgraph, CUgraphNode *, \
             char *, size_t) \
    RETRIED(cuGraphAddKernelNode_v2, CUgraphNode *, CUgraph, const CUgraphNode *, size_t, \
            const CUDA_KERNEL_NODE_PARAMS *) \
    RETRIED(cuGraphKernelNodeSetParams_v2, CUgraphNode, const CUDA_KERNEL_NODE_PARAMS *) \
    RETRIED(cuGraphExecKernelNodeSetParams_v2, CUgraphExec, CUgraphNode, \
            const CUDA_KERNEL_NODE_PARAMS *) \
    RETRIED(cuGraphAddBatchMemOpNode, NODE_TYPES, const CUDA_BATCH_MEM_OP_NODE_PARAMS *) \
    RETRIED(cuGraphBatchMemOpNodeSetParams, CUgraphNode, const CUDA_BATCH_MEM_OP_NODE_PARAMS *) \
    RETRIED(cuGraphExecBatchMemOpNodeSetParams, CUgraphExec, CUgraphNode, \
            const CUDA_BATCH_MEM_OP_NODE_PARAMS *) \
    RETRIED(cuGraphNodeSetParams, CUgraphNode, CUgraphNodeParams *) \
    RETRIED(cuGraphNodeSetParams_v2, CUgraphNode, CUgraphNodeParams *) \
    RETRIED(cuGraphExecNodeSetParams, CUgraphExec, CUgraphNode, CUgraphNodeParams *) \
    RETRIED(cuGraphExecUpdate, CUgraphExec, CUgraph, CUgraphNode *, CUgraphExecUpdateResult *) \
    RETRIED(cuGraphExecUpdate_v2, CUgraphExec, CUgraph, CUgraphExecUpdateResultInfo *) \
    MEASURED(cuGraphInstantiateWithFlags, CREATES(VIA_GRAPH, a1), CUgraphExec *, CUgraph, \
             unsigned long long) \
    MEASURED(cuGraphInstantiateWithParams, CREATES(VIA_GRAPH, a1), CUgraphExec *, CUgraph, \
             CUDA_GRAPH_INSTANTIATE_PARAMS *) \
    MEASURED(cuGraphInstantiateWithParams_ptsz, CREATES(VIA_GRAPH, a1), CUgraphExec *, CUgraph, \
             CUDA_GRAPH_INSTANTIATE_PARAMS *) \
    MEASURED(cuCtxSetLimit, RESIZES, CUlimit, size_t) \
    MEASURED(cuModuleLoad, CREATES(VIA_MODULE, a1), CUmodule *, const char *) \
    MEASURED(cuModuleLoadData, CREATES(VIA_MODULE, a1), CUmodule *, const void *) \
    MEASURED(cuModuleLoadDataEx, CREATES(VIA_MODULE, a1), CUmodule *, const void *, unsigned, \
             CUjit_option *, void **) \
    MEASURED(cuModuleLoadFatBinary, CREATES(VIA_MODULE, a1), CUmodule *, const void *) \
    MEASURED(cuModuleGetFunction, FIRST_USE(driver_memory_key(a2, a3)), CUfunction *, CUmodule, \
             const char *) \
    MEASURED(cuModuleGetGlobal_v2, FIRST_USE(a3), CUdeviceptr *, size_t *, CUmodule, const char *) \
    MEASURED(cuLibraryLoadData, CREATES(VIA_MODULE, a1), CUlibrary *, const void *, LIBRARY_TYPES) \
    MEASURED(cuLibraryLoadFromFile, CREATES(VIA_MODULE, a1), CUlibrary *, const char *, \
             LIBRARY_TYPES) \
    MEASURED(cuLibraryGetModule, FIRST_USE(a2), CUmodule *, CUlibrary) \
    MEASURED(cuLibraryGetGlobal, FIRST_USE(a3), CUdeviceptr *, size_t *, CUlibrary, const char *) \
    MEASURED(cuLibraryGetManaged, FIRST_USE(a3), CUdeviceptr *, size_t *, CUlibrary, const char *) \
    MEASURED(cuKernelSetCacheConfig, FIRST_USE(a1), CUkernel, CUfunc_cache, CUdevice) \
    MEASURED(cuKernelGetFunction, FIRST_USE(a2), CUfunction *, CUkernel) \
    MEASURED(cuKernelGetAttribute, FIRST_USE(a3), int *, CUfunction_attribute, CUkernel, CUdevice) \
    MEASURED(cuKernelSetAttribute, FIRST_USE(a3), CUfunction_attribute, int, CUkernel, CUdevice) \
    MEASURED(cuFuncLoad, FIRST_USE(a1), CUfunction) \
    MEASURED(cuFuncGetAttribute, FIRST_USE(a3), int *, CUfunction_attribute, CUfunction) \
    MEASURED(cuFuncSetAttribute, FIRST_USE(a1), CUfunction, CUfunction_attribute, int) \
    MEASURED(cuOccupancyMaxActiveBlocksPerMultiprocessor, FIRST_USE(a2), int *, CUfunction, int, \
             size_t) \
    MEASURED(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, FIRST_USE(a2), int *, \
             CUfunction, int, size_t, unsigned) \
    MEASURED(cuOccupancyMaxPotentialBlockSize, FIRST_USE(a3), BLOCK_SIZE_TYPES) \
    MEASURED(cuOccupancyMaxPotentialBlockSizeWithFlags, FIRST_USE(a3), BLOCK_SIZE_TYPES, unsigned) \
    MEASURED(cuOccupancyAvailableDynamicSMemPerBlock, FIRST_USE(a2), size_t *, CUfunction, int, \
             int) \
    MEASURED(cuOccupancyMaxPotentialClusterSize, FIRST_USE(a2), int *, CUfunction, \
             const CUlaunchConfig *) \
    MEASURED(cuOccupancyMaxActiveClusters, FIRST_USE(a2), int *, CUfunction, \
             const CUlaunchConfig *) \
    MEASURED(cuFuncSetCacheConfig, FIRST_USE(a1), CUfunction, CUfunc_cache) \
    /* The driver looks up the memory of these nodes, so they wait at the gate */                  \
    RETRIED(cuGraphAddMemcpyNode, CUgraphNode *, CUgraph, const CUgraphNode *, size_t,             \
            const CUDA_MEMCPY3D *, CUcontext)                                                      \
    RETRIED(cuGraphMemcpyNodeSetParams, CUgraphNode, const CUDA_MEMCPY3D *)                        \
    RETRIED(cuGraphExecMemcpyNodeSetParams, CUgraphExec, CUgraphNode, const CUDA_MEMCPY3D *,       \
            CUcontext)                                                                             \
    RETRIED(cuGraphAddMemsetNode, CUgraphNode *, CUgraph, const CUgraphNode *, size_t,             \
            const CUDA_MEMSET_NODE_PARAMS *, CUcontext)                                            \
    RETRIED(cuGraphMemsetNodeSetParams, CUgraphNode, const CUDA_MEMSET_NODE_PARAMS *)              \
    RETRIED(cuGraphExecMemsetNodeSetParams, CUgraphExec, CUgraphNode,                              \
            const CUDA_MEMSET_NODE_PARAMS *, CUcontext)                                            \
    /* Not hooked */ \
    USED(cuCheckpointProcessCheckpoint, int, CUcheckpointCheckpointArgs *) \
    USED(cuCheckpointProcessGetState, int, CUprocessState *) \
    USED(cuCheckpointProcessLock, int, CUcheckpointLockArgs *) \
    USED(cuCheckpointProcessRestore, int, CUcheckpointRestoreArgs *) \
    USED(cuCheckpointProcessUnlock, int, CUcheckpointUnlockArgs *) \
    USED(cuCtxGetCurrent, CUcontext *) \
    USED(cuCtxGetDevice, CUdevice *) \
    USED(cuCtxGetFlags, unsigned *) \
    USED(cuCtxSetFlags, unsigned) \
    USED(cuCtxGetId, CUcontext, unsigned long long *) \
    USED(cuCtxGetLimit, size_t *, CUlimit) \
    USED(cuCtxPushCurrent_v2, CUcontext) \
    USED(cuCtxPopCurrent_v2, CUcontext *) \
    USED(cuCtxRecordEvent, CUcontext, CUevent) \
    USED(cuDeviceCanAccessPeer, int *, CUdevice, CUdevice) \
    USED(cuDeviceGetAttribute, int *, CUdevice_attribute, CUdevice) \
    USED(cuDeviceGetGraphMemAttribute, CUdevice, CUgraphMem_attribute, void *) \
    USED(cuDeviceGetCount, int *) \
    USED(cuDeviceGetName, char *, int, CUdevice) \
    USED(cuDeviceGetUuid_v2, CUuuid *, CUdevice) \
    USED(cuDevicePrimaryCtxGetState, CUdevice, unsigned *, int *) \
    USED(cuDeviceTotalMem_v2, size_t *, CUdevice) \
    USED(cuEventQuery, CUevent) \
    USED(cuEventRecord, CUevent, CUstream) \
    USED(cuFuncGetParamInfo, CUfunction, size_t, size_t *, size_t *) \
    USED(cuKernelGetParamInfo, CUkernel, size_t, size_t *, size_t *) \
    USED(cuMemAddressFree, CUdeviceptr, size_t) \
    USED(cuMemAddressReserve, CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long) \
    USED(cuMemGetAllocationGranularity, size_t *, const CUmemAllocationProp *, \
         CUmemAllocationGranularity_flags) \
    USED(cuMemPoolGetAttribute, CUmemoryPool, CUmemPool_attribute, void *) \
    USED(cuStreamGetCtx, CUstream, CUcontext *) \
    USED(cuStreamIsCapturing, CUstream, CUstreamCaptureStatus *) \
    USED(cuThreadExchangeStreamCaptureMode, CUstreamCaptureMode *)
/* clang-format on */

/* For the rows that an expansion of the table has no use for. */
#define SKIP_ROW(...)
