/* The few parts of PyTorch that the shim knows, under their real names, in three libraries that
 * call each other as the real ones do. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/macros.h"

struct torch_device {
    int8_t type, index;
};

EXPORT void report_usage(
    void *address, int64_t change, size_t allocated, size_t reserved,
    struct torch_device device) __asm__("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
EXPORT void report_failure(
    int64_t size, size_t allocated, size_t reserved,
    struct torch_device device) __asm__("_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE");

/* NULL if it doesn't fit. */
EXPORT void *allocator_take(size_t size) __asm__(
    "_ZN3c104cuda20CUDACachingAllocator6Native22NativeCachingAllocator8allocateEm");
EXPORT void allocator_give(void *tensor, size_t size);
