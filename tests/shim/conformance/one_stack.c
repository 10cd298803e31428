/* This file is built without unwind tables, so the shim sees no caller beyond it: all allocations
 * through it have one call stack, as behind a wrapper in a stripped library. */
#include "tests/shim/conformance/support/case.h"

/* `status` is volatile so that these are no tail calls. */
CUresult alloc_from_one_stack(CUdeviceptr *out, size_t size)
{
    volatile CUresult status = __real_cuMemAlloc_v2(out, size);
    return status;
}

CUresult pitch_from_one_stack(CUdeviceptr *out, size_t *pitch, size_t width, size_t height,
                              unsigned element_bytes)
{
    volatile CUresult status = __real_cuMemAllocPitch_v2(out, pitch, width, height, element_bytes);
    return status;
}
