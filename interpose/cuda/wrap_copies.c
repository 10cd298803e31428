/* Copies, fills and stream operations, which only swapping has to know of. */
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
