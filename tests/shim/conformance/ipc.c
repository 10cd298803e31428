/* IPC handles behave as the driver's do, whichever pool the block came from. */
#include <string.h>

#include "tests/shim/conformance/support/peer.h"

#define LAZY_PEERS CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS

static CUdeviceptr filled_block(size_t size, uint32_t word)
{
    CUdeviceptr block = churned_block(size);
    OK(cuMemsetD32(block, word, size / sizeof word));
    OK(cuCtxSynchronize());
    return block;
}

static CUipcMemHandle handle_of(CUdeviceptr addr)
{
    CUipcMemHandle handle = {0};
    OK(cuIpcGetMemHandle(&handle, addr));
    return handle;
}

/* The peer's `addr` of a new block full of OLD_WORD, and its `handle`. */
static struct peer_message peers_block(struct peer peer, size_t size)
{
    CUdeviceptr addr = PEER(peer, PEER_ALLOC, .size = size).addr;
    PEER(peer, PEER_FILL, .addr = addr, .size = size, .word = OLD_WORD);
    return PEER(peer, PEER_EXPORT, .addr = addr);
}

static CUdeviceptr open_handle(CUipcMemHandle handle)
{
    CUdeviceptr addr = 0;
    OK(cuIpcOpenMemHandle(&addr, handle, LAZY_PEERS));
    return addr;
}

/* The driver takes the handle of an interior pointer to mean its block. The largest block lies on
 * more of an arena's chunks than one reply carries. */
CASE(another_process_shares_the_right_bytes, "ipc")
{
    const size_t sizes[] = {KIB, KIB, BLOCK + KIB, BLOCK, 70 * MIB}, offsets[] = {0, 8, 0, MIB, 0};
    CUdeviceptr blocks[COUNT_OF(sizes)];
    struct peer peer = peer_start(true);
    for (unsigned i = 0; i < COUNT_OF(sizes); i++) {
        blocks[i] = churned_block(sizes[i]);
        OK(cuMemsetD32(blocks[i], OLD_WORD + i, 1));
        OK(cuMemsetD32(blocks[i] + sizes[i] - 4, OLD_WORD - i, 1));
    }
    OK(cuCtxSynchronize());
    for (unsigned i = 0; i < COUNT_OF(sizes); i++) {
        CUdeviceptr theirs =
            PEER(peer, PEER_OPEN, .handle = handle_of(blocks[i] + offsets[i])).addr;
        EXPECT_EQ(PEER(peer, PEER_READ, .addr = theirs).word, OLD_WORD + i);
        EXPECT_EQ(PEER(peer, PEER_READ, .addr = theirs + sizes[i] - 4).word, OLD_WORD - i);
        PEER(peer, PEER_FILL, .addr = theirs + sizes[i] - KIB, .size = KIB, .word = NEW_WORD);
        PEER(peer, PEER_CLOSE, .addr = theirs);
        expect_filled(blocks[i] + sizes[i] - KIB, KIB, NEW_WORD);
        OK(cuMemFree(blocks[i]));
    }
    peer_stop(peer);
}

CASE(a_block_has_one_handle_which_its_own_process_can_not_open, "ipc")
{
    CUdeviceptr block = churned_block(BLOCK), opened;
    CUipcMemHandle first = handle_of(block), again = handle_of(block + KIB);
    EXPECT_EQ(memcmp(&first, &again, sizeof first), 0);
    EXPECT_EQ(cuIpcOpenMemHandle(&opened, first, LAZY_PEERS), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_EQ(cuIpcCloseMemHandle(block), CUDA_ERROR_INVALID_VALUE);
    OK(cuMemFree(block));
    EXPECT_EQ(cuIpcGetMemHandle(&first, block), CUDA_ERROR_INVALID_VALUE);
}

static void expect_range(CUdeviceptr block, size_t size)
{
    CUdeviceptr base = 0, inside = block + size - 1;
    size_t bytes = 0;
    CUcontext context = NULL;
    OK(cuMemGetAddressRange(&base, &bytes, inside));
    EXPECT_EQ(base, block);
    EXPECT_EQ(bytes, size);
    OK(cuPointerGetAttribute(&base, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, inside));
    OK(cuPointerGetAttribute(&bytes, CU_POINTER_ATTRIBUTE_RANGE_SIZE, inside));
    OK(cuPointerGetAttribute(&context, CU_POINTER_ATTRIBUTE_CONTEXT, inside));
    EXPECT_EQ(base, block);
    EXPECT_EQ(bytes, size);
    EXPECT_EQ(context, gpu.ctx);
    EXPECT_EQ(cuIpcGetMemHandle(&(CUipcMemHandle){0}, block), CUDA_ERROR_INVALID_VALUE);
}

CASE(each_open_gives_the_same_range_and_takes_a_close, "ipc")
{
    const size_t sizes[] = {4 * KIB, BLOCK};
    struct peer peer = peer_start(true);
    PEER(peer, PEER_ALLOC, .size = 4 * KIB); /* so that the next doesn't start a page */
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        CUipcMemHandle handle = peers_block(peer, sizes[i]).handle;
        CUdeviceptr block = open_handle(handle);
        EXPECT_EQ(open_handle(handle), block);
        expect_range(block, sizes[i]);
        OK(cuIpcCloseMemHandle(block));
        expect_filled(block, KIB, OLD_WORD);
        OK(cuIpcCloseMemHandle(block));
        EXPECT_EQ(cuIpcCloseMemHandle(block), CUDA_ERROR_INVALID_VALUE);
        EXPECT_EQ(cuMemGetAddressRange(NULL, &(size_t){0}, block), CUDA_ERROR_NOT_FOUND);

        block = open_handle(handle);
        expect_filled(block, KIB, OLD_WORD);
        start_slow_work(&gpu);
        OK(cuIpcCloseMemHandle(block));
        EXPECT(slow_work_is_done(&gpu));
    }
    peer_stop(peer);
}

CASE(an_import_outlasts_its_free_and_its_exporter, "ipc")
{
    struct peer peer = peer_start(true);
    struct peer_message freed = peers_block(peer, BLOCK), unopened = peers_block(peer, BLOCK);
    CUdeviceptr block = open_handle(freed.handle), late;
    PEER(peer, PEER_FREE, .addr = freed.addr);
    PEER(peer, PEER_FREE, .addr = unopened.addr);
    CUdeviceptr next = PEER(peer, PEER_ALLOC, .size = BLOCK).addr;
    PEER(peer, PEER_FILL, .addr = next, .size = BLOCK, .word = NEW_WORD);
    expect_filled(block, BLOCK, OLD_WORD);
    /* Which error the driver gives depends on what the exporter has allocated since. */
    EXPECT(cuIpcOpenMemHandle(&late, unopened.handle, LAZY_PEERS) != CUDA_SUCCESS);

    unopened = peers_block(peer, BLOCK);
    peer_kill(peer);
    expect_filled(block, BLOCK, OLD_WORD);
    expect_usable(block, BLOCK);
    OK(cuIpcCloseMemHandle(block));
    EXPECT_EQ(cuIpcOpenMemHandle(&late, unopened.handle, LAZY_PEERS), CUDA_ERROR_INVALID_HANDLE);
}

/* cuMemcpy needs that without peer access. The simulated driver checks only a kernel's access. */
CASE(an_import_is_mapped_for_every_gpu_in_use, "ipc arena simulated SIMGPU_DEVICES=3")
{
    struct peer peer = peer_start(true);
    struct gpu earlier = gpu_open_primary(1);
    OK(cuCtxSetCurrent(gpu.ctx));
    CUdeviceptr block = open_handle(peers_block(peer, BLOCK).handle);
    const struct gpu others[] = {earlier, gpu_open_primary(2)};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        OK(cuCtxSetCurrent(others[i].ctx));
        CUdeviceptr copy = device_block(BLOCK);
        OK(launch_copy(&others[i].kernels, others[i].stream, copy, block, BLOCK, 0));
        OK(cuCtxSynchronize());
        expect_filled(copy, BLOCK, OLD_WORD);
    }
    peer_stop(peer);
}

CASE(an_importer_without_the_shim_gets_the_right_bytes_or_an_error, "ipc")
{
    struct peer peer = peer_start(false);
    CUdeviceptr first = filled_block(KIB, NEW_WORD), block = filled_block(KIB, OLD_WORD);
    struct peer_message opened = PEER_TRY(peer, PEER_OPEN, .handle = handle_of(block));
    if (opened.status == CUDA_SUCCESS)
        EXPECT_EQ(PEER(peer, PEER_READ, .addr = opened.addr).word, OLD_WORD);
    else
        EXPECT_EQ(opened.status, CUDA_ERROR_INVALID_VALUE);
    peer_stop(peer);
    OK(cuMemFree(block));
    OK(cuMemFree(first));
}

/* Two such blocks don't fit under the limit. */
CASE(a_freed_block_returns_once_its_importer_closes_resets_or_dies,
     "ipc arena own-process MEMPOOL_LIMIT=100M")
{
    enum { CLOSES, DIES, RESETS };
    for (int ending = CLOSES; ending <= RESETS; ending++) {
        struct peer peer = peer_start(true);
        CUdeviceptr block = device_block(64 * MIB);
        CUdeviceptr theirs = PEER(peer, PEER_OPEN, .handle = handle_of(block)).addr;
        OK(cuMemFree(block));
        EXPECT_EQ(cuMemAlloc(&block, 64 * MIB), CUDA_ERROR_OUT_OF_MEMORY);
        if (ending == DIES)
            peer_kill(peer);
        else
            PEER(peer, ending == CLOSES ? PEER_CLOSE : PEER_RESET, .addr = theirs);
        /* A reset doesn't wait for the exporter to hear of it. */
        while (cuMemAlloc(&block, 64 * MIB) != CUDA_SUCCESS) {
            EXPECT_EQ(ending, RESETS);
            sleep_ns(SLOW_NS);
        }
        OK(cuMemFree(block));
        if (ending != DIES)
            peer_stop(peer);
    }
}
