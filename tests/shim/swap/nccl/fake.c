#include "tests/shim/swap/nccl/fake.h"

#include <pthread.h>
#include <stdbool.h>

static struct kernels kernels;
static CUcontext context;
static CUdeviceptr queue, registered, pending[2];
static struct arrivals *arrivals;
static int rank, collectives;
static bool in_group;

void ncclCommInitRank(struct arrivals *shared, int own_rank)
{
    CHECK(cuCtxGetCurrent(&context));
    CHECK(cuMemAlloc(&queue, PROBE_BYTES));
    CHECK(kernels_load(&kernels));
    arrivals = shared;
    rank = own_rank;
    if (arrivals)
        CHECK(cuMemHostRegister(arrivals, sizeof *arrivals, CU_MEMHOSTREGISTER_DEVICEMAP));
}

static void *launch(void *unused)
{
    CHECK(cuCtxSetCurrent(context));
    const uint32_t halves[] = {pending[0], pending[0] >> 32, pending[1], pending[1] >> 32};
    for (size_t i = 0; i < COUNT_OF(halves); i++)
        CHECK(
            launch_fill(&kernels, NULL, queue + i * sizeof *halves, sizeof *halves, halves[i], 0));
    if (arrivals) {
        assert(++collectives < MAX_COLLECTIVES);
        uint32_t *theirs = &arrivals->flags[!rank][collectives];
        CHECK(launch_fill(&kernels, NULL, (uintptr_t)theirs, sizeof *theirs, 1, 0));
        CHECK(launch_spin(&kernels, NULL, &arrivals->flags[rank][collectives]));
    }
    CHECK(launch_through(&kernels, NULL, queue, PROBE_BYTES, 0));
    return unused;
}

static void enqueue(CUdeviceptr from, CUdeviceptr to)
{
    pending[0] = to;
    pending[1] = from;
    if (!in_group)
        launch(NULL);
}

void ncclAllReduce(CUdeviceptr from, CUdeviceptr to) __attribute__((alias("enqueue")));
void pncclAllReduce(CUdeviceptr from, CUdeviceptr to) __attribute__((alias("enqueue")));
void ncclOfALaterRelease(CUdeviceptr from, CUdeviceptr to) __attribute__((alias("enqueue")));

void ncclGroupStart(void)
{
    in_group = true;
}

void ncclGroupEnd(void)
{
    pthread_t thread;
    in_group = false;
    assert(pthread_create(&thread, NULL, launch, NULL) == 0);
    pthread_join(thread, NULL);
}

void ncclCommRegister(void *communicator, CUdeviceptr buffer)
{
    (void)communicator;
    registered = buffer;
}

/* Through its own PLT, as NCCL's ncclBcast calls ncclBroadcast. */
void ncclSend(CUdeviceptr from)
{
    ncclAllReduce(from, registered);
}
