/* Follows PyTorch's private pools: those of CUDA graphs and of torch.cuda.MemPool. Their idle bytes
 * are not ordinary cache, since no other tensor can use them and empty_cache() doesn't free them.
 * torch.compile fills a graph's pool before the capture, so watching captures isn't enough. Any
 * thread may call. */
#pragma once

#include <stdatomic.h>

#include "interpose/frameworks/torch_methods.h"
#include "interpose/process/origin.h"

extern atomic_int torch_open_pools; /* in all threads */

/* Once, before `methods` are installed. Relies on no layout, so it suits any release. */
void torch_pools_watch(const struct torch_methods *methods);

/* Keeps any pool from opening until torch_pools_allow, since emptyCache throws while one is open.
 * False if one is. For one thread at a time. */
bool torch_pools_hold_off(void);
void torch_pools_allow(void);

/* Forgets a pool that this thread opened and another one closed. */
static inline void torch_pools_forget_closed(void)
{
    if (UNLIKELY(origin_private_pools) && torch_open_pools == 0)
        origin_private_pools = 0;
}
