/* PyTorch's profiler, which prints what reaches it. */
#include <inttypes.h>
#include <stdio.h>

#include "tests/shim/origin/fake_torch.h"

void report_usage(void *address, int64_t change, size_t allocated, size_t reserved,
                  struct torch_device device)
{
    fprintf(stderr, "usage %d %" PRId64 " %zu %zu %d:%d\n", address != NULL, change, allocated,
            reserved, device.type, device.index);
}

void report_failure(int64_t size, size_t allocated, size_t reserved, struct torch_device device)
{
    fprintf(stderr, "failure %" PRId64 " %zu %zu %d:%d\n", size, allocated, reserved, device.type,
            device.index);
}
