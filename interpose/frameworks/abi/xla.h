/* Every symbol of XLA and TensorFlow that the shim relies on. `make test-arrays` checks them. */
#pragma once

#define JAX_LIBRARY "xla_cuda_plugin"
#define TENSORFLOW_LIBRARY "libtensorflow_framework"

/* Virtual methods of tsl::BFCAllocator. The overload of AllocateRaw without attributes calls this
 * one through the vtable. AllocatedSize is what `bytes_in_use` counts. */
#define BFC_ALLOCATE "_ZN3tsl12BFCAllocator11AllocateRawEmmRKNS_20AllocationAttributesE"
#define BFC_DEALLOCATE "_ZN3tsl12BFCAllocator13DeallocateRawEPv"
#define BFC_ALLOCATED_SIZE "_ZNK3tsl12BFCAllocator13AllocatedSizeEPKv"

/* Of TensorFlow's public C API. */
#define TENSORFLOW_EXECUTE "TFE_Execute"
