/* Another tool's preload, which also wraps dlsym to get between the program and cuMemAlloc.
 * Tools differ in where they look for the real dlsym; RIVAL_LOOKS_FROM_THE_START picks the way. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

static typeof(&cuMemAlloc) next_alloc;

static CUresult watched_alloc(CUdeviceptr *out, size_t size)
{
    fprintf(stderr, "rival saw %zu\n", size);
    return next_alloc(out, size);
}

EXPORT void *dlsym(void *handle, const char *name)
{
    static const char *const versions[] = {"GLIBC_2.34", "GLIBC_2.17", "GLIBC_2.2.5"};
    void *(*next)(void *, const char *) = NULL;
    void *start = getenv("RIVAL_LOOKS_FROM_THE_START") ? RTLD_DEFAULT : RTLD_NEXT;
    for (size_t i = 0; !next && i < COUNT_OF(versions); i++)
        next = dlvsym(start, "dlsym", versions[i]);
    void *found = next ? next(handle, name) : NULL;
    if (!found || handle == RTLD_DEFAULT || handle == RTLD_NEXT ||
        strcmp(name, "cuMemAlloc_v2") != 0)
        return found;
    next_alloc = found;
    return watched_alloc;
}
