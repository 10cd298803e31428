/* Allocates PyTorch's tensors from the pool, under --replace-torch-allocator. Call with no lock
 * held. */
#pragma once

#include "interpose/cuda/driver/driver.h"

/* A block for a tensor, in the thread's context. A failure is not recorded, since the caller falls
 * back to PyTorch's own allocator. */
CUresult pooled_alloc_tensor(CUdeviceptr *out, size_t size);
