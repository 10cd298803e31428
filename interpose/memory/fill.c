#include "interpose/memory/fill.h"

#include <string.h>

#include "interpose/process/lock.h"
#include "interpose/process/process.h"
#include "interpose/swap/swap.h"

enum { POISON_BYTE = 0xff }; /* a NaN in every float type, and -1 as an integer */

/* Non-blocking, so that waiting for the fill waits for none of the program's work. It is destroyed
 * with its context, as is the extra stream if two threads race. */
static CUstream own_stream(void)
{
    CUcontext current = driver_current();
    int device = device_current();
    shim_lock();
    struct context *context = context_owning(current, device);
    CUstream stream = context ? context->fill_stream : NULL;
    shim_unlock();
    if (stream || driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) != CUDA_SUCCESS)
        return stream;

    shim_lock();
    context = context_owning(current, device);
    if (context)
        context->fill_stream = stream;
    shim_unlock();
    return stream;
}

void fill_block(unsigned source_index, uint64_t addr, uint64_t size)
{
    unsigned char byte = settings.fill == FILL_POISON ? POISON_BYTE : 0;
    if (!source_is_device(source_index)) {
        memset((void *)addr, byte, size);
        return;
    }
    CUstreamCaptureMode mode = driver_relax();
    CUstream stream = own_stream();
    if (SUBMITTING(work_on(addr, 0), driver.cuMemsetD8Async(addr, byte, size, stream)) ==
        CUDA_SUCCESS)
        driver.cuStreamSynchronize(stream);
    driver_unrelax(mode);
}
