/* MEMPOOL_POOL=auto: which requests reach the arena, and that a program can't tell when they do. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "tests/shim/conformance/support/case.h"

#define AUTO "auto own-process"

static void expect_fine_to_serve(void)
{
    EXPECT(!churn_reaches_arena());
    uint64_t before = driver_calls("cuMemAlloc");
    for (int round = 0; round < 10; round++)
        OK(cuMemFree(churning_block(KIB)));
    EXPECT_EQ(driver_calls("cuMemAlloc"), before);
}

static void expect_only_churn_in_the_arena(void)
{
    EXPECT(!churn_reaches_arena());
    start_churn();
    EXPECT(churn_reaches_arena());
    OK(cuMemFree(churning_block(16 * MIB)));
    for (int i = 0; i < 8; i++)
        EXPECT(!is_in_arena(device_block(BLOCK)));
}

CASE(auto_pools_only_stacks_that_churn, AUTO)
{
    expect_only_churn_in_the_arena();
}

CASE(auto_tells_stacks_apart_without_a_trace, AUTO " simulated untraced MEMPOOL_TRACE=off")
{
    expect_only_churn_in_the_arena();
}

/* Each path through the recursion is another stack. */
static NOINLINE int count_arena_blocks(int depth)
{
    if (depth > 0) {
        volatile int left = count_arena_blocks(depth - 1);
        volatile int right = count_arena_blocks(depth - 1);
        return left + right;
    }
    CUdeviceptr block = device_block(KIB);
    bool in_arena = is_in_arena(block);
    OK(cuMemFree(block));
    return in_arena;
}

CASE(auto_follows_thousands_of_stacks, AUTO " simulated")
{
    enum { DEPTH = 11 };
    device_block(KIB); /* keeps the driver's page */
    for (volatile int round = 0; round <= CHURN_ROUNDS; round++)
        EXPECT_EQ(count_arena_blocks(DEPTH), round < CHURN_ROUNDS ? 0 : 1 << DEPTH);
}

CASE(fine_gives_a_lasting_block_no_more_than_the_driver_would, AUTO " simulated MEMPOOL_POOL=fine")
{
    start_churn();
    for (int round = 0; round < 8; round++) {
        OK(cuMemFree(churning_block(34 * MIB)));
        CUdeviceptr lasting = 0;
        OK(__real_cuMemAlloc_v2(&lasting, round % 2 ? 10 * MIB : 26 * MIB));
        mempool_trim();
    }
    uint64_t lasting_bytes = 4 * (10 * MIB + 26 * MIB);
    EXPECT_AT_MOST(driver_bytes(0), lasting_bytes + 4 * MIB); /* and a module */
}

CASE(auto_leaves_the_arena_after_an_export, AUTO " simulated")
{
    start_churn();
    CUdeviceptr earlier = churning_block(BLOCK);
    OK(cuIpcGetMemHandle(&(CUipcMemHandle){0}, device_block(BLOCK)));
    expect_fine_to_serve();
    uint64_t before = driver_bytes(0);
    OK(cuMemFree(earlier));
    EXPECT_AT_MOST(driver_bytes(0), before - BLOCK);
}

CASE(auto_leaves_the_arena_once_mpi_is_loaded, AUTO " simulated")
{
    start_churn();
    EXPECT(churn_reaches_arena());
    load_mpi();
    expect_fine_to_serve();
}

CASE(auto_avoids_the_arena_without_the_control_socket, AUTO " simulated MEMPOOL_CONTROL=off")
{
    start_churn();
    expect_fine_to_serve();
}

CASE(auto_avoids_the_arena_under_an_address_space_limit, AUTO " simulated")
{
    const rlim_t most = UINT64_C(1) << 60; /* any limit counts, and a sanitizer needs room */
    EXPECT_EQ(setrlimit(RLIMIT_AS, &(struct rlimit){most, most}), 0);
    start_churn();
    expect_fine_to_serve();
}

static void expect_fine_without_addresses(void)
{
    driver_fail("cuMemAddressReserve", UINT64_MAX, CUDA_ERROR_OUT_OF_MEMORY);
    start_churn();
    expect_usable(churning_block(BLOCK), BLOCK);
    expect_fine_to_serve();
}

CASE(auto_gives_way_to_fine_if_it_gets_no_addresses, AUTO " simulated")
{
    expect_fine_without_addresses();
}

CASE(arena_gives_way_to_fine_if_it_gets_no_addresses, "arena simulated")
{
    expect_fine_without_addresses();
}

CASE(auto_gives_way_to_fine_if_the_driver_refuses_its_chunks, AUTO " simulated")
{
    driver_fail("cuMemCreate", UINT64_MAX, CUDA_ERROR_NOT_SUPPORTED);
    start_churn();
    expect_usable(churning_block(BLOCK), BLOCK);
    expect_fine_to_serve();
}

CASE(auto_asks_the_driver_whenever_the_arena_fails, AUTO " simulated")
{
    const char *calls[] = {"cuMemCreate", "cuMemMap", "cuMemSetAccess"};
    const CUresult errors[] = {CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_NOT_PERMITTED};
    start_churn();
    churning_block(KIB);
    for (size_t i = 0; i < COUNT_OF(calls) * COUNT_OF(errors); i++) {
        const char *call = calls[i / COUNT_OF(errors)];
        driver_fail(call, UINT64_MAX, errors[i % COUNT_OF(errors)]);
        expect_usable(churning_block(BLOCK), BLOCK);
        driver_fail(call, 0, CUDA_SUCCESS);
    }
    EXPECT(is_in_arena(churning_block(BLOCK)));
}

CASE(auto_avoids_the_arena_if_a_visible_gpu_could_not_reach_it, AUTO " " TWO_DEVICES)
{
    driver_fail("cuDeviceCanAccessPeer", UINT64_MAX, CUDA_ERROR_NOT_SUPPORTED);
    start_churn();
    expect_fine_to_serve();
}

CASE(a_gpu_that_comes_into_use_later_copies_from_earlier_blocks, "auto " TWO_DEVICES)
{
    start_churn();
    CUdeviceptr earlier = churning_block(BLOCK);
    EXPECT(is_in_arena(earlier));
    expect_usable(earlier, BLOCK);
    struct gpu other = gpu_open_primary(1);
    /* The simulated driver checks only a kernel's access to the mapping. */
    OK(launch_copy(&other.kernels, other.stream, device_block(KIB), earlier, KIB, 0));
    for (int with_peer_access = 0; with_peer_access < 2; with_peer_access++) {
        CUdeviceptr copy = device_block(BLOCK);
        OK(cuMemcpyDtoD(copy, earlier, BLOCK / 2));
        OK(cuMemcpyAsync(copy + BLOCK / 2, earlier, BLOCK / 2, other.stream));
        OK(cuCtxSynchronize());
        expect_filled(copy, BLOCK, NEW_WORD);
        if (!with_peer_access)
            OK(cuCtxEnablePeerAccess(gpu.ctx, 0));
    }
    OK(cuCtxSetCurrent(gpu.ctx));
    expect_fine_to_serve();
}

static uint64_t attribute_of(CUdeviceptr addr, int attribute)
{
    uint64_t value = 0;
    CUresult status = cuPointerGetAttribute(&value, attribute, addr);
    return status == CUDA_SUCCESS ? value : UINT64_MAX - status;
}

CASE(an_arena_block_has_the_attributes_of_the_drivers_own, AUTO)
{
    CUdeviceptr own = device_block(BLOCK);
    start_churn();
    CUdeviceptr pooled = churning_block(BLOCK), next = churning_block(BLOCK);
    EXPECT(is_in_arena(pooled) && buffer_id(pooled) != buffer_id(next));
    for (int attribute = 1; attribute <= CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE;
         attribute++) {
        bool is_address = attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER ||
                          attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR ||
                          attribute == CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR;
        if (attribute != CU_POINTER_ATTRIBUTE_P2P_TOKENS &&
            attribute != CU_POINTER_ATTRIBUTE_BUFFER_ID &&
            attribute != CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID)
            EXPECT_EQ(attribute_of(pooled + 3 * MIB, attribute) - (is_address ? pooled : 0),
                      attribute_of(own + 3 * MIB, attribute) - (is_address ? own : 0));
    }
    CUmemGenericAllocationHandle handle;
    EXPECT_EQ(cuMemRetainAllocationHandle(&handle, (void *)pooled),
              cuMemRetainAllocationHandle(&handle, (void *)own));

    OK(cuPointerSetAttribute(&(unsigned){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, pooled));
    EXPECT_EQ(attribute_of(pooled, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS), 1);
    EXPECT_EQ(attribute_of(next, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS), 0);
    unsigned flags = 0;
    OK(cuCtxGetFlags(&flags));
    EXPECT(flags & CU_CTX_SYNC_MEMOPS);
}

CASE(a_large_block_is_aligned_for_rdma, "")
{
    CUdeviceptr first = device_block(MIB + 1), second = device_block(MIB + 1);
    EXPECT_EQ((first | second) % (64 * KIB), 0);
    OK(cuMemFree(first));
    OK(cuMemFree(second));
}

/* Blocks that last are left among freed ones, in chunks that were mapped for far larger blocks. The
 * driver would have given each its own pages. */
static void expect_room_around_survivors(size_t size, size_t between_size)
{
    enum { SURVIVORS = 96 };
    CUdeviceptr survivors[SURVIVORS], freed[SURVIVORS];
    uint64_t before = free_bytes();
    start_churn();
    for (int round = 0; round < 2; round++)
        OK(cuMemFree(churning_block(SURVIVORS * (size + between_size) + 64 * MIB)));
    for (unsigned i = 0; i < SURVIVORS; i++) {
        freed[i] = churning_block(between_size);
        survivors[i] = churning_block(size);
        OK(cuMemsetD32(survivors[i], OLD_WORD + i, size / sizeof(uint32_t)));
    }
    for (unsigned i = 0; i < SURVIVORS; i++)
        OK(cuMemFree(freed[i]));

    uint64_t taken = SURVIVORS * (size > MIB ? round_up(size, 2 * MIB) : size);
    CUdeviceptr rest = device_block(before - taken - total_bytes() / 100 - 8 * MIB);
    OK(cuMemFree(rest));
    for (unsigned i = 0; i < SURVIVORS; i++) {
        expect_filled(survivors[i], size, OLD_WORD + i);
        OK(cuMemFree(survivors[i]));
    }
}

CASE(what_fitted_still_fits_among_small_survivors, "own-process whole-device SIMGPU_MEMORY=8G")
{
    expect_room_around_survivors(128 * KIB, 30 * MIB - 128 * KIB);
}

CASE(what_fitted_still_fits_among_survivors_that_could_straddle_pages,
     "own-process whole-device SIMGPU_MEMORY=8G")
{
    expect_room_around_survivors(2 * MIB, 29 * MIB + KIB);
}

static void *allocate_and_check(void *seed)
{
    enum { SLOTS = 8, STEPS = 150 };
    CUdeviceptr blocks[SLOTS] = {0};
    OK(cuCtxSetCurrent(gpu.ctx));
    for (int step = 0; step < STEPS; step++) {
        CUdeviceptr *block = &blocks[rand_r(seed) % SLOTS];
        if (*block)
            expect_filled(*block, KIB, (uint32_t)(*block >> 9));
        OK(cuMemFree(*block));
        *block = churning_block(KIB << rand_r(seed) % 17);
        OK(cuMemsetD32(*block, (uint32_t)(*block >> 9), KIB / sizeof(uint32_t)));
        if (step % 16 == 0)
            mempool_trim();
    }
    for (int slot = 0; slot < SLOTS; slot++)
        OK(cuMemFree(blocks[slot]));
    return NULL;
}

CASE(threads_keep_their_blocks_while_others_map_and_unmap, "pool")
{
    pthread_t threads[4];
    unsigned seeds[] = {1, 2, 3, 4};
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        EXPECT_EQ(pthread_create(&threads[i], NULL, allocate_and_check, &seeds[i]), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
}
