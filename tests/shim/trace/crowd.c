/* usage: crowd PAIRS BLOCKS
 * Many threads make PAIRS allocations between them and free each other's; then one keeps BLOCKS.
 * Prints the host memory in use, in bytes: a quarter of the way, at the end, and with the blocks.
 */
#include "tests/shim/trace/crowd.h"

#include <cuda.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/units.h"
#include "interpose/mempool.h"

enum { SHARED_SLOTS = 61, PARTS = 4, CATCH_UP_TRIES = 30 };

static CUcontext context;
static uint64_t pairs_per_part; /* for each thread */
static _Atomic CUdeviceptr slots[SHARED_SLOTS];
static pthread_barrier_t part_done;

static void check(CUresult status)
{
    if (status != CUDA_SUCCESS)
        abort();
}

static void print_host_bytes(void)
{
    char line[256];
    FILE *status = fopen("/proc/self/status", "r");
    unsigned long kib = 0;
    while (status && fgets(line, sizeof line, status) && sscanf(line, "RssAnon: %lu", &kib) != 1)
        continue;
    if (status)
        fclose(status);
    printf("%lu\n", kib * KIB);
}

static void *churn(void *unused)
{
    check(cuCtxSetCurrent(context));
    for (uint64_t n = 0; n < PARTS * pairs_per_part; n++) {
        CUdeviceptr block;
        check(cuMemAlloc(&block, crowd_size(n)));
        check(cuMemFree(atomic_exchange(&slots[n % SHARED_SLOTS], block)));
        if (n + 1 == pairs_per_part && pthread_barrier_wait(&part_done))
            print_host_bytes();
    }
    return unused;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    pairs_per_part = strtoull(argv[1], NULL, 0) / CROWD_THREADS / PARTS;
    check(cuInit(0));
    check(cuDevicePrimaryCtxRetain(&context, 0));
    check(cuCtxSetCurrent(context));

    pthread_t threads[CROWD_THREADS];
    pthread_barrier_init(&part_done, NULL, CROWD_THREADS);
    for (int i = 0; i < CROWD_THREADS; i++)
        pthread_create(&threads[i], NULL, churn, NULL);
    for (int i = 0; i < CROWD_THREADS; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < SHARED_SLOTS; i++)
        check(cuMemFree(slots[i]));
    print_host_bytes();

    CUdeviceptr block;
    for (uint64_t n = 0, blocks = strtoull(argv[2], NULL, 0); n < blocks; n++)
        check(cuMemAlloc(&block, crowd_size(n)));
    /* Asking waits for the writer to catch up, but gives up if a busy machine holds it back. */
    for (int tries = 0; tries < CATCH_UP_TRIES; tries++)
        if (mempool_get_totals(0, &(struct mempool_totals){0}))
            break;
    print_host_bytes();
    return 0;
}
