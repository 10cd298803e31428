/* What only the arena does: it moves memory between addresses, and answers for blocks that the
 * driver doesn't know. */
#include "tests/shim/conformance/support/case.h"

enum { TEETH = 4 };
#define TOOTH (32 * MIB)
#define COMB_LIMIT "arena own-process MEMPOOL_LIMIT=264M" /* both halves, and a few pages */

/* Every other block is to be freed, which leaves no hole larger than a tooth. */
struct comb {
    CUdeviceptr holes[TEETH], kept[TEETH];
};

static struct comb make_comb(void)
{
    struct comb comb;
    for (int i = 0; i < TEETH; i++) {
        comb.holes[i] = device_block(TOOTH);
        comb.kept[i] = device_block(TOOTH);
        OK(cuMemsetD32(comb.kept[i], OLD_WORD, TOOTH / sizeof(uint32_t)));
    }
    OK(cuCtxSynchronize());
    return comb;
}

static void free_all(const CUdeviceptr blocks[TEETH])
{
    for (int i = 0; i < TEETH; i++)
        OK(cuMemFree(blocks[i]));
}

CASE(arena_moves_idle_memory_and_leaves_live_data_alone, COMB_LIMIT)
{
    struct comb comb = make_comb();
    free_all(comb.holes);
    CUdeviceptr whole = device_block(TEETH * TOOTH);
    expect_usable(whole, TEETH * TOOTH);
    for (int i = 0; i < TEETH; i++)
        expect_filled(comb.kept[i], TOOTH, OLD_WORD);
    OK(cuMemFree(whole));
    free_all(comb.kept);
}

/* A kernel that wrote to unmapped memory would fault, and the next wait would say so. */
static void free_holes_under_a_kernel_and_ask_for_all(void)
{
    struct comb comb = make_comb();
    OK(launch_fill(&gpu.kernels, gpu.stream, comb.holes[0], TOOTH, NEW_WORD, SLOW_NS));
    for (int i = 0; i < TEETH; i++)
        OK(cuMemFreeAsync(comb.holes[i], gpu.stream));
    CUdeviceptr whole = device_block(TEETH * TOOTH);
    OK(cuCtxSynchronize());
    OK(cuMemFree(whole));
    free_all(comb.kept);
}

CASE(arena_unmaps_nothing_under_a_running_kernel, "arena own-process")
{
    free_holes_under_a_kernel_and_ask_for_all();
}

CASE(arena_waits_for_a_running_kernel_rather_than_fail, COMB_LIMIT)
{
    free_holes_under_a_kernel_and_ask_for_all();
}

CASE(arena_moves_memory_beside_a_persistent_kernel, COMB_LIMIT)
{
    struct comb comb = make_comb();
    free_all(comb.holes);
    OK(cuCtxSynchronize());
    start_persistent_kernel();
    CUdeviceptr whole = device_block(TEETH * TOOTH);
    stop_persistent_kernel();
    OK(cuMemFree(whole));
    free_all(comb.kept);
}

/* The kernel's own stream never gets to its block, and the other's blocks must not wait for that.
 */
CASE(arena_reuses_what_a_stream_has_freed_beside_a_persistent_kernel, COMB_LIMIT)
{
    CUdeviceptr held_up = device_block(TOOTH);
    start_persistent_kernel();
    OK(cuMemFreeAsync(held_up, gpu.stream));
    for (int round = 0; round < 4; round++) {
        CUdeviceptr block = device_block(TEETH * TOOTH);
        EXPECT(block >= held_up + TOOTH || block + TEETH * TOOTH <= held_up);
        OK(launch_fill(&gpu.kernels, gpu.other_stream, block, KIB, NEW_WORD, SLOW_NS));
        OK(cuMemFreeAsync(block, gpu.other_stream));
    }
    OK(cuStreamSynchronize(gpu.other_stream));
    stop_persistent_kernel();
}

CASE(arena_gets_back_a_block_whose_streams_context_has_ended, COMB_LIMIT)
{
    CUdeviceptr block = device_block(2 * TEETH * TOOTH);
    struct gpu other = gpu_create(0);
    OK(cuMemFreeAsync(block, other.stream));
    OK(cuCtxDestroy(other.ctx));
    OK(cuCtxSetCurrent(gpu.ctx));
    OK(cuMemFree(device_block(2 * TEETH * TOOTH)));
}

CASE(arena_names_the_block_and_context_of_an_inner_pointer, "arena")
{
    CUdeviceptr first = device_block(3 * MIB), second = device_block(3 * MIB + 1), base = 0;
    size_t size = 0;
    CUcontext context = NULL;
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                   CU_POINTER_ATTRIBUTE_RANGE_SIZE, CU_POINTER_ATTRIBUTE_CONTEXT};
    OK(cuPointerGetAttributes(COUNT_OF(asked), asked, (void *[]){&base, &size, &context},
                              second + 3 * MIB));
    EXPECT_EQ(base, second);
    EXPECT_EQ(size, 3 * MIB + 1);
    EXPECT(context == gpu.ctx);
    OK(cuMemFree(second));
    EXPECT_EQ(cuMemGetAddressRange(&base, &size, second), CUDA_ERROR_NOT_FOUND);
    OK(cuMemFree(first));
}

CASE(arena_finds_a_block_among_many_and_none_past_its_end, "arena")
{
    enum { BLOCKS = 2000, BYTES = 1500 };
    static CUdeviceptr blocks[BLOCKS];
    for (size_t i = 0; i < BLOCKS; i++)
        blocks[i] = device_block(BYTES);
    for (size_t i = 0; i < BLOCKS; i++) {
        CUdeviceptr base = 0;
        size_t size = 0;
        OK(cuMemGetAddressRange(&base, &size, blocks[i] + i % BYTES));
        EXPECT_EQ(base, blocks[i]);
        EXPECT_EQ(size, BYTES);
        EXPECT_EQ(cuMemGetAddressRange(&base, &size, blocks[i] + BYTES), CUDA_ERROR_NOT_FOUND);
    }
}

CASE(arena_opens_old_and_new_chunks_to_a_peer, "arena " TWO_DEVICES)
{
    CUdeviceptr before = device_block(BLOCK);
    struct gpu peer = gpu_open_primary(1);
    OK(cuCtxEnablePeerAccess(gpu.ctx, 0));
    OK(cuCtxSetCurrent(gpu.ctx));
    CUdeviceptr after = device_block(BLOCK);
    OK(cuCtxSetCurrent(peer.ctx));
    OK(launch_fill(&peer.kernels, peer.stream, before, BLOCK, NEW_WORD, 0));
    OK(launch_fill(&peer.kernels, peer.stream, after, BLOCK, NEW_WORD, 0));
    OK(cuCtxSynchronize());
    OK(cuCtxSetCurrent(gpu.ctx));
    expect_filled(before, BLOCK, NEW_WORD);
    expect_filled(after, BLOCK, NEW_WORD);
}
