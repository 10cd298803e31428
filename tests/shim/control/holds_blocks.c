/* Allocates at one line through two call stacks, and waits for its input to end. */
#include <cuda.h>
#include <stdio.h>

__attribute__((noinline)) static int hold(void)
{
    CUdeviceptr block;
    return cuMemAlloc(&block, 4 << 20) != CUDA_SUCCESS;
}

int main(void)
{
    CUcontext context;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) || hold() ||
        hold())
        return 1;
    puts("ready");
    fflush(stdout);
    return getchar() != EOF;
}
