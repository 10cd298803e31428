/* Threads that allocate, fill, copy and replay graphs, and check every byte, to be paused at any
 * moment. `job` runs until its input ends; `job pauses N` pauses itself N times; `job naps N` has
 * every thread idle N times, for about as long as it takes to fall asleep. Prints "ready" once it
 * runs, and at the end how many rounds it checked. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "base/units.h"
#include "interpose/mempool.h"
#include "tests/shim/processes/check.h"
#include "tests/simgpu/kernels.h"

enum { THREADS = 3, WORDS = 16384, BYTES = WORDS * 4, CAPTURE_EVERY = 16 };

static CUcontext context;
static struct kernels kernels;
static atomic_bool stopping;
static atomic_uint rounds;
static unsigned naps;
static pthread_barrier_t together;

struct worker {
    unsigned seed;
    CUstream stream;
    CUdeviceptr from, to; /* they last, and the graph copies one to the other */
    CUgraphExec graph;
    uint32_t word; /* all over `to` */
};

static void check_words(const struct worker *worker, CUdeviceptr addr, uint32_t word)
{
    static __thread uint32_t words[WORDS];
    OK(cuMemcpyDtoHAsync(words, addr, BYTES, worker->stream));
    OK(cuStreamSynchronize(worker->stream));
    CHECK(words[0] == word && memcmp(words, words + 1, BYTES - sizeof word) == 0);
}

static void capture(struct worker *worker)
{
    CUgraph graph;
    if (worker->graph)
        OK(cuGraphExecDestroy(worker->graph));
    OK(cuStreamBeginCapture(worker->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(cuMemsetD32Async(worker->to, 0, WORDS, worker->stream));
    OK(launch_copy(&kernels, worker->stream, worker->to, worker->from, BYTES, 0));
    OK(cuStreamEndCapture(worker->stream, &graph));
    OK(cuGraphInstantiate(&worker->graph, graph, 0));
    OK(cuGraphDestroy(graph));
}

static void run_round(struct worker *worker, unsigned round)
{
    if (round % CAPTURE_EVERY == 0)
        capture(worker);
    CUdeviceptr block;
    size_t size = BYTES + rand_r(&worker->seed) % 4 * MIB / 2;
    OK(cuMemAlloc(&block, size));
    CUmemorytype type;
    OK(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, block));
    check_words(worker, worker->to, worker->word);

    CUdeviceptr end = block + size - BYTES;
    uint64_t delay_ns = rand_r(&worker->seed) % 2 * 300 * NS_PER_US;
    worker->word = rand_r(&worker->seed) | 1;
    OK(launch_fill(&kernels, worker->stream, end, BYTES, worker->word, delay_ns));
    OK(cuMemcpyDtoDAsync(worker->from, end, BYTES, worker->stream));
    OK(cuGraphLaunch(worker->graph, worker->stream));
    check_words(worker, end, worker->word);
    OK(cuMemFree(block));
    rounds++;
}

static void *work(void *argument)
{
    struct worker worker = {.seed = (uintptr_t)argument, .word = 7};
    OK(cuCtxSetCurrent(context));
    OK(cuStreamCreate(&worker.stream, CU_STREAM_NON_BLOCKING));
    OK(cuMemAlloc(&worker.from, BYTES));
    OK(cuMemAlloc(&worker.to, 2 * BYTES));
    OK(cuMemsetD32Async(worker.to, worker.word, WORDS, worker.stream));
    pthread_barrier_wait(&together);
    for (unsigned round = 0; naps ? round < naps : !stopping; round++) {
        run_round(&worker, round);
        usleep(naps ? 15000 + round * 7919 % 15000 + rand_r(&worker.seed) % 2000 : 100);
        if (naps)
            pthread_barrier_wait(&together);
    }
    check_words(&worker, worker.to, worker.word);
    return NULL;
}

/* An open capture refuses a pause. */
static void pause_self(unsigned count)
{
    for (unsigned seed = 1, done = 0; done < count;) {
        for (unsigned before = rounds; rounds == before;)
            usleep(rand_r(&seed) % 500);
        int result = mempool_pause(done % 2);
        CHECK(result == MEMPOOL_PAUSED || result == MEMPOOL_REFUSED);
        done += result == MEMPOOL_PAUSED;
        CHECK(mempool_resume());
    }
}

int main(int count, char **words)
{
    unsigned times = count == 3 ? strtoul(words[2], NULL, 10) : 0;
    naps = times && strcmp(words[1], "naps") == 0 ? times : 0;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    OK(kernels_load(&kernels));
    pthread_t threads[THREADS];
    pthread_barrier_init(&together, NULL, THREADS);
    for (uintptr_t i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, work, (void *)(i + 1)) == 0);
    while (rounds == 0)
        usleep(1000);
    puts("ready");
    fflush(stdout);

    if (!times)
        getchar();
    else if (!naps)
        pause_self(times);
    stopping = true;
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    printf("%u\n", rounds);
    return 0;
}
