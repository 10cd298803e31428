/* MEMPOOL_REPLACE_TORCH_ALLOCATOR: overrides some methods of PyTorch's CUDA caching allocator.
 *
 * Tensors of the default stream go to the arena. All others go on to PyTorch's own method: those of
 * other streams, of CUDA graphs and of a MemPool, and any that don't fit. So graphs work, and a
 * failure is PyTorch's own exception. Exceptions pass through, so no lock is held across a call. */
#pragma once

#include "interpose/frameworks/torch_methods.h"

/* Once, before `methods` are installed. Returns NULL, or why this PyTorch's allocator can't be
 * replaced; `methods` must then not be installed. */
const char *torch_allocator_replace(const struct torch_methods *methods);
