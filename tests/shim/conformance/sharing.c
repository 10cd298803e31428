/* Rule 7: a block that others may know is never recycled. And IPC itself. */
#include <unistd.h>

#include "tests/shim/conformance/case.h"

CASE(an_exported_block_is_not_recycled, "")
{
    const size_t offsets[] = {0, KIB};
    for (size_t i = 0; i < COUNT_OF(offsets); i++) {
        CUipcMemHandle handle;
        warm_cache(BLOCK, 1);
        CUdeviceptr block = device_block(BLOCK);
        uint64_t id = buffer_id(block);
        OK(cuIpcGetMemHandle(&handle, block + offsets[i]));
        OK(cuMemFree(block));
        block = device_block(BLOCK);
        EXPECT(buffer_id(block) != id);
        OK(cuMemFree(block));
    }
}

CASE(a_blocks_attributes_do_not_pass_to_the_next_owner, "")
{
    const size_t offsets[] = {0, KIB};
    for (size_t i = 0; i < COUNT_OF(offsets); i++) {
        unsigned synchronous = 1;
        warm_cache(BLOCK, 1);
        CUdeviceptr block = device_block(BLOCK);
        OK(cuPointerSetAttribute(&synchronous, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                                 block + offsets[i]));
        OK(cuMemFree(block));
        block = device_block(BLOCK);
        OK(cuPointerGetAttribute(&synchronous, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block));
        EXPECT_EQ(synchronous, 0);
        OK(cuMemFree(block));
    }
}

/* cuda.h: asking for the tokens sets CU_POINTER_ATTRIBUTE_SYNC_MEMOPS. */
CASE(a_block_whose_rdma_tokens_were_read_is_not_recycled, "simulated")
{
    CUDA_POINTER_ATTRIBUTE_P2P_TOKENS tokens;
    unsigned synchronous = 1;
    CUdeviceptr block = device_block(BLOCK);
    OK(cuPointerGetAttribute(&tokens, CU_POINTER_ATTRIBUTE_P2P_TOKENS, block));
    OK(cuMemFree(block));
    block = device_block(BLOCK);
    OK(cuPointerGetAttribute(&synchronous, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block));
    EXPECT_EQ(synchronous, 0);
    OK(cuMemFree(block));
}

enum { SHARED_BLOCKS = 3 };

HELPER(neighbour_reads_and_writes)
{
    CUipcMemHandle handles[SHARED_BLOCKS];
    EXPECT_EQ(read(STDIN_FILENO, handles, sizeof handles), sizeof handles);
    for (unsigned i = 0; i < SHARED_BLOCKS; i++) {
        CUdeviceptr block = 0;
        OK(cuIpcOpenMemHandle(&block, handles[i], CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
        expect_filled(block, KIB, OLD_WORD + i);
        expect_usable(block, KIB);
        OK(cuIpcCloseMemHandle(block));
    }
}

/* The last handle is of an interior pointer, which the driver takes to mean its block. */
CASE(another_process_shares_the_right_bytes, "")
{
    const size_t sizes[SHARED_BLOCKS] = {KIB, BLOCK, BLOCK}, offsets[SHARED_BLOCKS] = {0, 0, MIB};
    CUdeviceptr blocks[SHARED_BLOCKS], first = device_block(KIB);
    CUipcMemHandle handles[SHARED_BLOCKS];
    warm_cache(2 * BLOCK, 2);
    for (unsigned i = 0; i < SHARED_BLOCKS; i++) {
        blocks[i] = device_block(sizes[i]);
        OK(cuMemsetD32(blocks[i], OLD_WORD + i, KIB / sizeof(uint32_t)));
        OK(cuIpcGetMemHandle(&handles[i], blocks[i] + offsets[i]));
    }
    OK(cuCtxSynchronize());
    run_helper("neighbour_reads_and_writes", handles, sizeof handles);
    for (unsigned i = 0; i < SHARED_BLOCKS; i++) {
        expect_filled(blocks[i], KIB, NEW_WORD);
        OK(cuMemFree(blocks[i]));
    }
    OK(cuMemFree(first));
}
