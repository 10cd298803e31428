/* The virtual methods of PyTorch's native CUDA allocator, in a copy of its vtable. One thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum torch_method {
    METHOD_BEGIN_POOL,
    METHOD_END_POOL,
    METHOD_ALLOCATE,
    METHOD_RECORD_STREAM,
    METHOD_EMPTY_POOL,
    METHOD_EMPTY_CACHE,
    METHOD_GET_STATS,
    METHOD_RESET_PEAKS,
    METHOD_RESET_SUMS,
    METHOD_SET_FRACTION,
    METHOD_SHARE,
    METHOD_COPY,
    METHOD_NAME_AS_CXX11_STRING,
    TORCH_METHOD_COUNT
};

struct torch_methods {
    void *allocator;
    void **vtable;
    void **slots[TORCH_METHOD_COUNT]; /* in `vtable`; NULL for a method that it lacks */
    uint64_t signature; /* as in TORCH_RELEASES; 0 for another allocator or a stripped library */
};

/* `code` is any function of libc10_cuda.so. */
struct torch_methods torch_methods_find(const void *code);

/* Puts `ours` in the method's slot, and what was there in the function pointer `*theirs`. False if
 * there is no such method. */
bool torch_override(const struct torch_methods *methods, enum torch_method method, void *ours,
                    void *theirs);

/* Makes the overrides take effect. An allocator that isn't the native one is left as it is. */
void torch_methods_install(const struct torch_methods *methods);
