/* Copies, fills and stream operations, which only swapping and the idle release have to know of. */
#include "interpose/cuda/handlers.h"
#include "interpose/swap/swap.h"

static struct work work_of_upload(CUdeviceptr to, const void *from, size_t bytes)
{
    return (struct work){.addrs = {to, (uintptr_t)from}, .upload = from, .upload_bytes = bytes};
}

#define WORK_OF_BOX(box) ((box) ? work_on((box)->dstDevice, (box)->srcDevice) : work_on(0, 0))

static struct work signed_by(struct work work, void *function)
{
    work.signature = (uintptr_t)function;
    return work;
}

#define DEFINE_HANDLER(unused, symbol, work, ...)                               \
    CUresult submit_##symbol(REAL(symbol) real, PARAMETERS(__VA_ARGS__))        \
    {                                                                           \
        return SUBMITTING(signed_by(work, real), real(ARGUMENTS(__VA_ARGS__))); \
    }
SWAP_CALLS(DEFINE_HANDLER, )

CUresult hooked_launch_host(REAL(cuLaunchHostFunc) real, CUstream stream, CUhostFn function,
                            void *user)
{
    return GATED(real(stream, function, user));
}

CUresult hooked_add_callback(REAL(cuStreamAddCallback) real, CUstream stream,
                             CUstreamCallback callback, void *user, unsigned flags)
{
    return GATED(real(stream, callback, user, flags));
}

CUresult hooked_wait_event(REAL(cuStreamWaitEvent) real, CUstream stream, CUevent event,
                           unsigned flags)
{
    return GATED(real(stream, event, flags));
}

CUresult hooked_wait_semaphores(REAL(cuWaitExternalSemaphoresAsync) real,
                                const CUexternalSemaphore *semaphores,
                                const CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS *parameters,
                                unsigned count, CUstream stream)
{
    return GATED(real(semaphores, parameters, count, stream));
}
