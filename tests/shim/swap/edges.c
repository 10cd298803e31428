/* What meets a swapping job from the side: questions, aliases, peers, host functions and the end of
 * its context. Run as `edges NAME` under MEMPOOL_LIMIT=64M, on two simulated devices. */
#undef NDEBUG
#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/macros.h"
#include "base/units.h"
#include "tests/simgpu/kernels.h"
#include "tests/simgpu/simgpu.h"

#define CHECK(call) assert((call) == CUDA_SUCCESS)

enum { BLOCKS = 40, STEPS = 8 };
#define BLOCK_BYTES (2 * MIB) /* one page */
#define PROBE_BYTES (4 * KIB)
#define KERNEL_NS (300 * NS_PER_US)

static CUcontext owner;
static struct kernels kernels;
static CUdeviceptr blocks[BLOCKS], table;
static uint32_t expected[BLOCKS];

static void fill(CUdeviceptr to, uint64_t bytes, uint32_t word)
{
    CHECK(launch_fill(&kernels, NULL, to, bytes, word, bytes < PROBE_BYTES ? 0 : KERNEL_NS));
}

static uint32_t first_word(CUdeviceptr addr)
{
    uint32_t word;
    CHECK(cuMemcpyDtoH(&word, addr, sizeof word));
    return word;
}

/* Calls `meddle` after each block is made. The earliest are away by the time the last is. */
static void make_blocks(void (*meddle)(int latest))
{
    static uint32_t word;
    for (int i = 0; i < BLOCKS; i++) {
        CHECK(cuMemAlloc(&blocks[i], BLOCK_BYTES));
        fill(blocks[i], PROBE_BYTES, expected[i] = ++word);
        if (meddle)
            meddle(i);
    }
}

static void repeat_steps(void (*meddle)(int latest))
{
    for (int step = 0; step < STEPS; step++) {
        make_blocks(meddle);
        for (int i = BLOCKS - 1; i >= 0; i--) {
            CHECK(launch_copy(&kernels, NULL, table + PROBE_BYTES, blocks[i], PROBE_BYTES,
                              KERNEL_NS));
            assert(first_word(table + PROBE_BYTES) == expected[i]);
            CHECK(cuMemFree(blocks[i]));
        }
    }
}

/* As Triton does before each launch, and as cudaPointerGetAttributes does. */
static void ask_about_blocks(int latest)
{
    for (int i = 0; i <= latest; i++) {
        CUdeviceptr addr;
        CHECK(cuPointerGetAttribute(&addr, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, blocks[i] + 1));
        assert(addr == blocks[i] + 1);
        CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                       CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
        int type, device;
        CHECK(cuPointerGetAttributes(COUNT_OF(asked), asked, (void *[]){&type, &device}, addr));
        assert(type == CU_MEMORYTYPE_DEVICE && device == 1);
    }
}

static void alias_a_block(void)
{
    CUdeviceptr block, alias;
    CUmemGenericAllocationHandle handle;
    CHECK(cuMemAlloc(&block, BLOCK_BYTES));
    fill(block, PROBE_BYTES, UINT32_MAX);
    if (cuMemRetainAllocationHandle(&handle, (void *)block) != CUDA_SUCCESS)
        return;
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 1}, CU_MEM_ACCESS_FLAGS_PROT_READ};
    CHECK(cuMemAddressReserve(&alias, BLOCK_BYTES, 0, 0, 0));
    CHECK(cuMemMap(alias, BLOCK_BYTES, 0, handle, 0));
    CHECK(cuMemSetAccess(alias, BLOCK_BYTES, &access, 1));
    make_blocks(NULL);
    assert(first_word(alias) == UINT32_MAX);
}

/* The pair of integers {1, N} in a kernel's parameters looks like the address N * 4 GiB + 1. */
static void fill_the_address_space(void)
{
    const uint64_t bytes = 100 * MIB, spacing = 4 * GIB;
    for (uint64_t total = 0; total < 2 * spacing; total += bytes) {
        CUdeviceptr block;
        CHECK(cuMemAlloc(&block, bytes));
        assert((block - 1) / spacing == (block + bytes - 1) / spacing);
    }
}

static void write_through_table(int to, int from)
{
    CHECK(launch_through(&kernels, NULL, table, PROBE_BYTES, KERNEL_NS));
    expected[to] = expected[from];
}

/* As with cuBLAS's batched calls: one kernel makes a table, and the next writes through it. */
static void write_just_after_a_use(int latest)
{
    const uint32_t halves[] = {blocks[latest], blocks[latest] >> 32, blocks[0], blocks[0] >> 32};
    for (size_t i = 0; i < COUNT_OF(halves); i++)
        fill(table + i * sizeof *halves, sizeof *halves, halves[i]);
    fill(blocks[latest], PROBE_BYTES, expected[latest]);
    write_through_table(latest, 0);
}

/* cudaMemcpyDefault comes to this call. */
static void write_through_a_copied_table(int latest)
{
    if (latest == 1)
        CHECK(cuMemcpy(table, (uintptr_t)blocks, 2 * sizeof *blocks));
    if (latest > 1)
        write_through_table(0, 1);
}

/* The two addresses that matter come last in the largest table that is searched. */
static void write_through_a_long_table(int latest)
{
    static CUdeviceptr entries[64 * KIB / sizeof(CUdeviceptr)], long_table;
    const size_t last_pair = COUNT_OF(entries) - 2;
    if (!long_table)
        CHECK(cuMemAlloc(&long_table, sizeof entries));
    if (latest == 1) {
        for (size_t i = 0; i < COUNT_OF(entries); i++)
            entries[i] = i < last_pair ? table : blocks[i - last_pair];
        CHECK(cuMemcpyHtoD(long_table, entries, sizeof entries));
    } else if (latest > 1) {
        CHECK(launch_through(&kernels, NULL, long_table + last_pair * sizeof *entries, PROBE_BYTES,
                             KERNEL_NS));
        expected[0] = expected[1];
    }
}

static void write_from_a_peer(int latest)
{
    static CUcontext peer;
    static struct kernels peers_kernels;
    bool first = !peer;
    if (first)
        CHECK(cuDevicePrimaryCtxRetain(&peer, 0));
    CHECK(cuCtxSynchronize());
    CHECK(cuCtxSetCurrent(peer));
    if (first) {
        CHECK(cuCtxEnablePeerAccess(owner, 0));
        CHECK(kernels_load(&peers_kernels));
    }
    int other = (int)(expected[latest] % (latest + 1)); /* differs from step to step */
    expected[other] = ~expected[other];
    CHECK(
        launch_fill(&peers_kernels, NULL, blocks[other], PROBE_BYTES, expected[other], KERNEL_NS));
    CHECK(cuCtxSynchronize());
    CHECK(cuCtxSetCurrent(owner));
}

static void CUDA_CB use_the_heap(void *unused)
{
    (void)unused;
    void *volatile memory = malloc(BLOCK_BYTES);
    free(memory);
}

static void run_a_host_function(int latest)
{
    (void)latest;
    CHECK(cuLaunchHostFunc(NULL, use_the_heap, NULL));
}

static void *free_a_block(void *unused)
{
    CUdeviceptr block;
    CHECK(cuCtxSetCurrent(owner));
    CHECK(cuMemAlloc(&block, PROBE_BYTES));
    CHECK(cuMemFree(block));
    return unused;
}

static void *fail_to_release(void *unused)
{
    simgpu_fail("cuDevicePrimaryCtxRelease", 0, 1, CUDA_ERROR_UNKNOWN);
    assert(cuDevicePrimaryCtxRelease(1) != CUDA_SUCCESS);
    return unused;
}

/* What looks like the last release needn't end the context, as when a green context holds it. This
 * one waits for a free, which waits for a kernel, which waits for the write. */
static void write_during_a_release(int latest)
{
    enum { TIME_TO_BLOCK_US = 50000 };
    static int step;
    if (latest < BLOCKS - 1)
        return;
    bool last = ++step == STEPS; /* the kernel is in every step, or it would end the pattern */
    void *flag, *(*const waiters[])(void *) = {free_a_block, fail_to_release};
    pthread_t threads[COUNT_OF(waiters)];
    CHECK(cuMemAllocHost(&flag, sizeof(atomic_uint)));
    *(atomic_uint *)flag = !last;
    CUstream side;
    CHECK(cuStreamCreate(&side, CU_STREAM_NON_BLOCKING));
    CHECK(launch_spin(&kernels, side, flag));
    if (!last)
        return;
    for (size_t i = 0; i < COUNT_OF(waiters); i++) {
        pthread_create(&threads[i], NULL, waiters[i], NULL);
        usleep(TIME_TO_BLOCK_US);
    }
    fill(blocks[0], PROBE_BYTES, ++expected[0]);
    *(atomic_uint *)flag = 1;
    for (size_t i = 0; i < COUNT_OF(waiters); i++)
        pthread_join(threads[i], NULL);
}

static void open_context(void)
{
    CHECK(cuDevicePrimaryCtxRetain(&owner, 1));
    CHECK(cuCtxSetCurrent(owner));
    CHECK(kernels_load(&kernels));
    CHECK(cuMemAlloc(&table, 2 * PROBE_BYTES));
}

static void end_the_context_during_moves(void)
{
    repeat_steps(NULL);
    make_blocks(NULL);
    CHECK(cuDevicePrimaryCtxReset(1));
    open_context();
    repeat_steps(NULL);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*meddle)(int latest), (*run)(void);
    } cases[] = {
        {"ask_about_blocks", .meddle = ask_about_blocks},
        {"write_just_after_a_use", .meddle = write_just_after_a_use},
        {"write_through_a_copied_table", .meddle = write_through_a_copied_table},
        {"write_through_a_long_table", .meddle = write_through_a_long_table},
        {"write_from_a_peer", .meddle = write_from_a_peer},
        {"write_during_a_release", .meddle = write_during_a_release},
        {"run_a_host_function", .meddle = run_a_host_function},
        {"fill_the_address_space", .run = fill_the_address_space},
        {"alias_a_block", .run = alias_a_block},
        {"end_the_context_during_moves", .run = end_the_context_during_moves},
    };
    CHECK(cuInit(0));
    open_context();
    for (size_t i = 0; argc == 2 && i < COUNT_OF(cases); i++) {
        if (strcmp(argv[1], cases[i].name) != 0)
            continue;
        cases[i].run ? cases[i].run() : repeat_steps(cases[i].meddle);
        return cuCtxSynchronize() != CUDA_SUCCESS;
    }
    return EXIT_FAILURE;
}
