/* A program that has a function of PyTorch's allocator in it. */
#include "base/macros.h"
#include "interpose/frameworks/abi/torch.h"
#include "tests/shim/origin/device.h"

NOINLINE void add_segment(void) __asm__(TORCH_SEGMENTS "11alloc_blockEv");

void add_segment(void)
{
    allocate_and_free(1);
}

int main(void)
{
    use_device();
    add_segment();
}
