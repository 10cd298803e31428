/* A library that the tests copy to the names of real ones. */
#include "base/macros.h"
#include "interpose/mempool.h"
#include "tests/shim/origin/device.h"

#ifndef FRAME_BYTES
#define FRAME_BYTES 200
#endif

typedef void link_function(size_t size, void *const *chain);

EXPORT void call_back(void (*function)(void))
{
    volatile char room[FRAME_BYTES];
    room[0] = 0;
    function();
    (void)room[0];
}

EXPORT void request(size_t size)
{
    allocate_and_free(size);
}

EXPORT void try_to_get(size_t size)
{
    CUdeviceptr block;
    cuMemAlloc(&block, size);
}

/* Calls the next library in `chain`; the last one, before a NULL, allocates. */
EXPORT void pass_on(size_t size, void *const *chain)
{
    if (*chain)
        ((link_function *)*chain)(size, chain + 1);
    else
        allocate_and_free(size);
}

/* CuPy's Memory.__init__, and its pool's malloc, which reaches that through Python. */
EXPORT void cupy_memory(size_t size) __asm__("_ZL46__pyx_pw_4cupy_4cuda_6memory_6Memory_1__init__");
EXPORT void cupy_pool(void (*function)(void)) __asm__(
    "_ZL59__pyx_f_4cupy_4cuda_6memory_22SingleDeviceMemoryPool_malloc");

void cupy_memory(size_t size)
{
    allocate_and_free(size);
}

void cupy_pool(void (*function)(void))
{
    call_back(function);
}

EXPORT int is_loaded(void)
{
    return mempool_is_loaded();
}
