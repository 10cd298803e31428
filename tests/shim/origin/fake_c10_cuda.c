/* PyTorch's caching allocator: it carves tensors out of one segment, and never reuses the space. */
#include <stdbool.h>

#include "tests/shim/origin/device.h"
#include "tests/shim/origin/fake_torch.h"

enum { SEGMENT_BYTES = 64 << 20 };

static const struct torch_device cuda_0 = {1, 0};
static CUdeviceptr segment;
static size_t carved_bytes, allocated_bytes;
static bool is_cache_on = true;

static NOINLINE void *carve(size_t size)
{
    if (!segment)
        must_succeed(cuMemAlloc(&segment, SEGMENT_BYTES));
    if (size > SEGMENT_BYTES - carved_bytes) {
        report_failure((int64_t)size, allocated_bytes, SEGMENT_BYTES, cuda_0);
        return NULL;
    }
    void *tensor = (void *)(segment + carved_bytes);
    carved_bytes += size;
    allocated_bytes += size;
    report_usage(tensor, (int64_t)size, allocated_bytes, SEGMENT_BYTES, cuda_0);
    return tensor;
}

void *allocator_take(size_t size)
{
    if (is_cache_on)
        return carve(size);
    CUdeviceptr block;
    must_succeed(cuMemAlloc(&block, size));
    return (void *)block;
}

EXPORT void turn_cache_off(void)
{
    is_cache_on = false;
}

void allocator_give(void *tensor, size_t size)
{
    allocated_bytes -= size;
    report_usage(tensor, -(int64_t)size, allocated_bytes, SEGMENT_BYTES, cuda_0);
}

EXPORT void report_cpu_tensor(size_t size)
{
    report_usage(&segment, (int64_t)size, size, 0, (struct torch_device){0, -1});
}
