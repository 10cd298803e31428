/* Rule 7: a block that others may know is never recycled. */
#include <string.h>

#include "tests/shim/conformance/support/peer.h"

/* Importers keep their mappings by handle. */
CASE(an_exported_block_is_not_recycled, "ipc")
{
    const size_t offsets[] = {0, KIB};
    for (size_t i = 0; i < COUNT_OF(offsets); i++) {
        CUipcMemHandle handles[2];
        for (size_t turn = 0; turn < COUNT_OF(handles); turn++) {
            CUdeviceptr block = churned_block(BLOCK);
            OK(cuIpcGetMemHandle(&handles[turn], block + offsets[i]));
            OK(cuMemFree(block));
        }
        EXPECT(memcmp(&handles[0], &handles[1], sizeof handles[0]) != 0);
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
