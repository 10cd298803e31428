/* Every symbol of CuPy that the shim relies on, in the form of the tables in torch.h. */
#pragma once

/* cupy.cuda.Memory calls cudaMalloc, with or without CuPy's pool above it. */
#define CUPY_MEMORY "_ZL46__pyx_pw_4cupy_4cuda_6memory_6Memory_1__init__"
#define CUPY_POOL "__pyx_f_4cupy_4cuda_6memory_22SingleDeviceMemoryPool_"
#define CUPY_ROLES(X)                                         \
    X(CUPY_MEMORY, ROLE_MAYBE_CACHED, OWNER_CUPY)             \
    X("_ZL59" CUPY_POOL "malloc", ROLE_FRAMEWORK, OWNER_CUPY) \
    X("_ZL64" CUPY_POOL "_try_malloc", ROLE_FRAMEWORK, OWNER_CUPY)

#define CUPY_EXPECTED(X)                                                             \
    X(CUPY_MEMORY_FILE, "whether CuPy's pool is off", CUPY_MEMORY)                   \
    X(CUPY_MEMORY_FILE, "which blocks fill CuPy's pool", "_ZL59" CUPY_POOL "malloc", \
      "_ZL64" CUPY_POOL "_try_malloc")

/* The extension module that has the pools, and the major releases whose pools are hooked. */
#define CUPY_MEMORY_MODULE "cupy.cuda.memory"
#define CUPY_MEMORY_FILE "/cupy/cuda/memory."
#define CUPY_MEMORY_INIT "PyInit_memory"
#define CUPY_VERSION_MODULE "cupy._version"
enum { CUPY_OLDEST_MAJOR = 13, CUPY_NEWEST_MAJOR = 14 };
