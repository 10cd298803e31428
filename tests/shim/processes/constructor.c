/* Uses CUDA while it is being loaded, so with the loader's lock held. The trace gets written only
 * if the shim's threads can do without that lock. */
#include <cuda.h>
#include <string.h>

#include "base/units.h"
#include "tests/shim/processes/check.h"

__attribute__((constructor)) static void run_out_of_memory(void)
{
    CUcontext ctx;
    CUdeviceptr block;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&ctx, 0));
    OK(cuCtxSetCurrent(ctx));
    OK(cuMemAlloc(&block, MIB));
    CHECK(cuMemAlloc(&block, 1024 * GIB) == CUDA_ERROR_OUT_OF_MEMORY);

    static char text[MIB];
    FILE *trace = fopen("trace.jsonl", "r");
    CHECK(trace && fread(text, 1, sizeof text - 1, trace) && strstr(text, "\"ev\":\"oom\""));
    fclose(trace);
}
