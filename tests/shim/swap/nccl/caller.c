/* A library that uses NCCL, built once for each way of calling it: WAY names one of the functions
 * below. The copy is enqueued in `begin`, and launched in `finish`. */
#include <dlfcn.h>

#include "tests/shim/swap/nccl/fake.h"

#ifndef WAY
#define WAY directly
#endif

/* Only the chosen one is compiled in, with its imports. */
#define A_WAY __attribute__((unused)) ALWAYS_INLINE void

typedef void collective(CUdeviceptr from, CUdeviceptr to);

static collective *volatile by_address, *volatile by_lookup;

A_WAY directly(CUdeviceptr from, CUdeviceptr to)
{
    ncclAllReduce(from, to);
}

A_WAY registering(CUdeviceptr from, CUdeviceptr to)
{
    ncclCommRegister(NULL, to);
    ncclSend(from);
}

/* Each of the rest also has a call that can be seen, which must not make it look safe. */
A_WAY unknown(CUdeviceptr from, CUdeviceptr to)
{
    ncclCommRegister(NULL, 0);
    ncclOfALaterRelease(from, to);
}

A_WAY profiling(CUdeviceptr from, CUdeviceptr to)
{
    ncclCommRegister(NULL, 0);
    pncclAllReduce(from, to);
}

A_WAY address(CUdeviceptr from, CUdeviceptr to)
{
    ncclCommRegister(NULL, 0);
    by_address = ncclAllReduce;
    by_address(from, to);
}

A_WAY lookup(CUdeviceptr from, CUdeviceptr to)
{
    ncclCommRegister(NULL, 0);
    by_lookup = (collective *)dlsym(dlopen("libnccl.so.2", RTLD_LAZY), "ncclAllReduce");
    by_lookup(from, to);
}

static void start(struct arrivals *arrivals, int rank)
{
    ncclCommInitRank(arrivals, rank);
}

static void begin(CUdeviceptr from, CUdeviceptr to)
{
    ncclGroupStart();
    WAY(from, to);
}

static void finish(void)
{
    ncclGroupEnd();
}

EXPORT const struct caller caller = {start, begin, finish};
