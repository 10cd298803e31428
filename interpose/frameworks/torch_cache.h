/* Empties the cache of PyTorch's native allocator for a pause, as torch.cuda.empty_cache() would,
 * unless a private pool is open. */
#pragma once

#include "interpose/frameworks/torch_methods.h"

/* Sets reclaim_from_framework. Once, after every override and before `methods` are installed. */
void torch_cache_watch(const struct torch_methods *methods);
