/* The way into the pool for a request that is no driver call. Call with no lock held. */
#pragma once

#include "interpose/cuda/driver/driver.h"

/* A block for a tensor, in the thread's context. A failure is not recorded: the caller has another
 * place to ask. */
CUresult pooled_alloc_tensor(CUdeviceptr *out, size_t size);
