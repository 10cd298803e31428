/* Allocates PyTorch's tensors from the pool, under --replace-torch-allocator. Call with no lock
 * held. */
#pragma once

#include "interpose/cuda/driver/driver.h"

/* A block for a tensor. CUDA_ERROR_INVALID_CONTEXT unless the thread's context is the device's
 * primary one. On success, `count(data)` runs under the same hold of the lock. A failure is not
 * recorded, since the caller falls back to PyTorch's own allocator. */
CUresult pooled_alloc_tensor(int device, CUdeviceptr *out, size_t size, void (*count)(void *data),
                             void *data);
