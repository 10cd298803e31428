/* `random_operations SEED THREADS STEPS FAIL_ONE_IN`: seeded random calls on the simulated driver,
 * checked against a list of what should be live. Each block carries a tag at both ends, so two
 * blocks that overlap, or one that is reused too early, show when it is freed. Any driver call,
 * the shim's own too, may be made to fail. Prints how many allocations succeeded. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

#include "base/macros.h"
#include "base/units.h"
#include "interpose/mempool.h"
#include "pool/size_class.h"
#include "tests/shim/processes/check.h"
#include "tests/simgpu/kernels.h"
#include "tests/simgpu/simgpu.h"

enum { DEVICES = 2, SLOTS = 64, MAX_THREADS = 64, ALIGNMENT = 512, WORD = sizeof(uint32_t) };
enum kind { PLAIN, PITCHED, PINNED, ON_STREAM, MANAGED };

#define DRIVER_PAGE (2 * MIB)
#define POOL_STEP (32 * MIB)

struct block {
    CUdeviceptr addr; /* 0 for an empty slot */
    uint64_t size;
    uint32_t tag;
    enum kind kind;
};

/* A context as one thread uses it: the primary one, which threads share, or one of its own. */
struct place {
    CUcontext ctx;
    CUdevice device;
    CUstream stream;
    struct kernels kernels;
    struct block blocks[SLOTS];
};

static struct {
    uint64_t seed, threads, steps, fail_one_in;
} plan;

static atomic_ulong allocations;
static __thread unsigned short random_state[3];
static __thread struct place places[2]; /* on different devices */

static uint64_t below(uint64_t limit)
{
    return (uint64_t)nrand48(random_state) % limit;
}

/* Otherwise the model can't know what is free: other threads take memory, and a release that the
 * driver refuses leaves the block with its context. */
static bool is_undisturbed(void)
{
    return plan.threads == 1 && plan.fail_one_in == 0;
}

/* Runs a call with failures on, and says in `injected` whether any happened. */
static __thread bool injected;
#define RISKING(call)                                             \
    ({                                                            \
        uint64_t failures = simgpu_failures();                    \
        simgpu_fail_randomly(below(INT32_MAX), plan.fail_one_in); \
        CUresult result = (call);                                 \
        simgpu_fail_randomly(0, 0);                               \
        injected = simgpu_failures() != failures;                 \
        result;                                                   \
    })

/* A call that fails must have done nothing, so that it can be made again. */
#define INSIST(call)                      \
    while (RISKING(call) != CUDA_SUCCESS) \
    CHECK(injected)

static void open_place(struct place *place, CUdevice device, bool own)
{
    CUresult cuCtxCreate_v2(CUcontext *, unsigned, CUdevice);
    *place = (struct place){.device = device};
    if (own) {
        INSIST(cuCtxCreate_v2(&place->ctx, 0, device));
        OK(cuCtxPopCurrent(NULL));
    } else {
        INSIST(cuDevicePrimaryCtxRetain(&place->ctx, device));
    }
    OK(cuCtxSetCurrent(place->ctx));
    OK(cuStreamCreate(&place->stream, CU_STREAM_NON_BLOCKING));
    OK(kernels_load(&place->kernels));
}

/* Mostly small, sometimes a good part of the thread's share of the device. */
static uint64_t random_size(const struct place *place)
{
    size_t capacity;
    OK(cuDeviceTotalMem(&capacity, place->device));
    unsigned most_bits = floor_log2(capacity / plan.threads / 4);
    unsigned bits = below(8) ? 3 + below(18) : 21 + below(most_bits - 20);
    return round_up((UINT64_C(1) << bits) + below(UINT64_C(1) << bits), WORD);
}

/* Only `round` may take much more than the driver would: up to twice as much. */
static uint64_t most_held_for(uint64_t size)
{
    const char *pool = getenv("MEMPOOL_POOL");
    return round_up(pool && strcmp(pool, "round") == 0 ? 2 * size : size, DRIVER_PAGE);
}

/* At worst, each small block keeps a page of the driver's to itself, and the driver's own
 * pool keeps all that it has reserved. */
static bool would_surely_fit(const struct place *place, uint64_t size)
{
    size_t capacity;
    OK(cuDeviceTotalMem(&capacity, place->device));
    CUmemoryPool pool;
    uint64_t reserved;
    OK(cuDeviceGetDefaultMemPool(&pool, place->device));
    OK(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved));
    uint64_t needed = round_up(size, DRIVER_PAGE) + capacity / 100 + reserved + POOL_STEP;
    for (int i = 0; i < SLOTS; i++)
        needed += place->blocks[i].addr ? most_held_for(place->blocks[i].size) : 0;
    return needed <= capacity;
}

static CUresult call_allocator(const struct place *place, struct block *block)
{
    size_t pitch;
    switch (block->kind) {
    case PITCHED:
        block->size = round_up(block->size, ALIGNMENT);
        return cuMemAllocPitch(&block->addr, &pitch, ALIGNMENT - 1, block->size / ALIGNMENT, WORD);
    case PINNED:
        return cuMemHostAlloc((void **)&block->addr, block->size, below(4));
    case ON_STREAM:
        return cuMemAllocAsync(&block->addr, block->size, place->stream);
    case MANAGED:
        return cuMemAllocManaged(&block->addr, block->size, CU_MEM_ATTACH_GLOBAL);
    default:
        return cuMemAlloc(&block->addr, block->size);
    }
}

static void allocate(const struct place *place, struct block *slot)
{
    static const enum kind rare_kinds[] = {PITCHED, PITCHED, PINNED, PINNED, ON_STREAM, MANAGED};
    uint64_t choice = below(64);
    struct block block = {.size = random_size(place),
                          .tag = below(INT32_MAX),
                          .kind = choice < COUNT_OF(rare_kinds) ? rare_kinds[choice] : PLAIN};
    CUresult status = RISKING(call_allocator(place, &block));
    if (status != CUDA_SUCCESS) {
        CHECK(injected || status == CUDA_ERROR_OUT_OF_MEMORY);
        CHECK(!is_undisturbed() || !would_surely_fit(place, block.size));
        return;
    }
    CHECK(block.addr && block.addr % ALIGNMENT == 0);
    OK(cuMemsetD32Async(block.addr, block.tag, 1, place->stream));
    OK(cuMemsetD32Async(block.addr + block.size - WORD, block.tag, 1, place->stream));
    *slot = block;
    allocations++;
}

static void check_tags(const struct place *place, const struct block *block)
{
    uint32_t first, last;
    OK(cuMemcpyDtoHAsync(&first, block->addr, WORD, place->stream));
    OK(cuMemcpyDtoHAsync(&last, block->addr + block->size - WORD, WORD, place->stream));
    CHECK(first == block->tag && last == block->tag);
}

static CUresult call_free(const struct block *block, CUdeviceptr addr)
{
    return block->kind == PINNED ? cuMemFreeHost((void *)addr) : cuMemFree(addr);
}

static void release(const struct place *place, struct block *block)
{
    check_tags(place, block);
    if (block->kind != ON_STREAM && below(1000) == 0) { /* still being written, from elsewhere */
        OK(launch_fill(&place->kernels, CU_STREAM_PER_THREAD, block->addr, WORD, 0, NS_PER_US));
    } else if (block->kind != PINNED && block->kind != MANAGED && below(100) == 0) {
        INSIST(cuMemFreeAsync(block->addr, place->stream));
        OK(cuStreamSynchronize(place->stream));
        block->addr = 0;
        return;
    }
    if (below(20) == 0)
        OK(cuCtxSetCurrent(below(2) ? places[below(2)].ctx : NULL));
    INSIST(call_free(block, block->addr));
    if (is_undisturbed() && below(50) == 0)
        CHECK(call_free(block, block->addr) == CUDA_ERROR_INVALID_VALUE);
    block->addr = 0;
}

static void inspect(const struct block *block)
{
    CUdeviceptr base;
    size_t size, total;
    INSIST(cuMemGetAddressRange(&base, &size, block->addr + below(block->size)));
    CHECK(plan.fail_one_in || (base == block->addr && size == block->size));
    CHECK(RISKING(call_free(block, block->addr + WORD)) != CUDA_SUCCESS);
    INSIST(cuMemGetInfo(&size, &total));
    CHECK(size <= total);
    if (below(10) == 0)
        INSIST(
            cuPointerSetAttribute(&(unsigned){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block->addr));
}

static void allocate_during_capture(const struct place *place, struct block *slot)
{
    CUstream stream;
    CUgraph graph;
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    INSIST(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    (slot->addr ? release : allocate)(place, slot);
    INSIST(cuStreamEndCapture(stream, &graph));
    OK(cuGraphDestroy(graph));
    OK(cuStreamDestroy(stream));
}

/* The driver's pool belongs to the device, so its blocks would outlive the context. */
static void close_place(struct place *place, bool own)
{
    for (int i = 0; i < SLOTS; i++) {
        OK(cuCtxSetCurrent(place->ctx));
        if (place->blocks[i].addr && (!own || place->blocks[i].kind == ON_STREAM))
            release(place, &place->blocks[i]);
    }
    OK(cuStreamSynchronize(place->stream));
    INSIST(own ? cuCtxDestroy(place->ctx) : cuDevicePrimaryCtxRelease(place->device));
}

static void step(void)
{
    bool own = below(2);
    struct place *place = &places[own];
    struct block *slot = &place->blocks[below(SLOTS)];
    uint64_t choice = below(10000);
    OK(cuCtxSetCurrent(place->ctx));
    if (choice == 0 && own) {
        close_place(place, own);
        open_place(place, place->device, own);
    } else if (choice == 1) {
        RISKING((mempool_trim(), CUDA_SUCCESS));
    } else if (choice < 20 && own) {
        allocate_during_capture(place, slot);
    } else if (choice < 100) {
        INSIST(cuCtxSynchronize());
    } else if (choice < 300 && slot->addr) {
        inspect(slot);
    } else {
        (slot->addr ? release : allocate)(place, slot);
    }
}

/* Keeps the threads in step, or on a busy host they may run in turn and never fill the device. */
enum { STEPS_BETWEEN_MEETINGS = 100 };
static pthread_barrier_t meeting;

static void *run_thread(void *argument)
{
    uintptr_t index = (uintptr_t)argument;
    random_state[1] = index;
    random_state[0] = plan.seed; /* a higher word wouldn't change the low bits that are drawn */
    for (int own = 0; own < 2; own++)
        open_place(&places[own], (CUdevice)((index + own) % DEVICES), own);
    for (uint64_t i = 0; i < plan.steps / plan.threads; i++) {
        if (i % STEPS_BETWEEN_MEETINGS == 0)
            pthread_barrier_wait(&meeting);
        step();
    }
    for (int own = 0; own < 2; own++)
        close_place(&places[own], own);
    CHECK(!plan.fail_one_in || simgpu_failures() > 0);
    return NULL;
}

int main(int count, char **arguments)
{
    uint64_t *const fields[] = {&plan.seed, &plan.threads, &plan.steps, &plan.fail_one_in};
    CHECK(count == COUNT_OF(fields) + 1);
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        *fields[i] = strtoull(arguments[i + 1], NULL, 10);
    CHECK(plan.threads > 0 && plan.threads <= MAX_THREADS);
    OK(cuInit(0));

    pthread_t threads[MAX_THREADS];
    pthread_barrier_init(&meeting, NULL, plan.threads);
    for (uintptr_t i = 0; i < plan.threads; i++)
        CHECK(pthread_create(&threads[i], NULL, run_thread, (void *)i) == 0);
    for (uint64_t i = 0; i < plan.threads; i++)
        pthread_join(threads[i], NULL);

    /* Every context is gone, and all memory with it; but not a handle whose release was refused. */
    bool may_leak = plan.fail_one_in && simgpu_calls("cuMemCreate") > 0;
    for (int device = SIMGPU_HOST; device < DEVICES && !may_leak; device++)
        CHECK(simgpu_used_bytes(device) == 0);
    printf("%lu\n", allocations);
    return 0;
}
