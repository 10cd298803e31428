/* cuIpc*: sharing an allocation with another process. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/simgpu/memory.h"
#include "tests/simgpu/queue.h"

/* The importer opens the exporter's file through /proc. */
struct ipc_handle {
    pid_t pid;
    int fd;
    uint64_t slab_size, offset, size, id, inode;
};

static uint64_t inode_of(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

static bool map_file_over(struct range range, int fd)
{
    return mmap((void *)range.addr, range.size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd,
                0) != MAP_FAILED;
}

static void move_to_file(struct slab *slab)
{
    slab->fd = memfd_create("simgpu-ipc", MFD_CLOEXEC);
    if (write(slab->fd, (void *)slab->range.addr, slab->range.size) != (ssize_t)slab->range.size ||
        !map_file_over(slab->range, slab->fd))
        die("cuIpcGetMemHandle", "can't move the block to a file");
}

API(cuIpcGetMemHandle, 4010, CUipcMemHandle *out, CUdeviceptr addr)
{
    ENTER();
    const struct allocation *allocation = allocation_at(addr);
    REQUIRE(out && allocation && allocation->kind == DEVICE);
    struct slab *slab = allocation->slab;
    if (slab->fd < 0)
        move_to_file(slab);
    struct ipc_handle handle = {getpid(),
                                slab->fd,
                                slab->range.size,
                                allocation->range.addr - slab->range.addr,
                                allocation->range.size,
                                allocation->id,
                                inode_of(slab->fd)};
    memset(out, 0, sizeof *out);
    memcpy(out, &handle, sizeof handle);
    return CUDA_SUCCESS;
}

API(cuIpcOpenMemHandle_v2, 11000, CUdeviceptr *out, CUipcMemHandle opaque, unsigned flags)
{
    ENTER();
    USE_CURRENT_CONTEXT();
    struct ipc_handle handle;
    memcpy(&handle, &opaque, sizeof handle);
    REQUIRE(out && handle.size);
    if (handle.pid == getpid())
        return CUDA_ERROR_INVALID_CONTEXT;

    struct allocation *opened = allocation_imported(ctx, handle.inode, handle.id);
    if (opened) {
        opened->opens++;
        *out = opened->range.addr;
        return CUDA_SUCCESS;
    }

    REQUIRE(handle.slab_size <= MAX_REQUEST && handle.size <= handle.slab_size);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d", handle.pid);
    if (access(path, F_OK) != 0)
        return CUDA_ERROR_INVALID_HANDLE;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.pid, handle.fd);
    struct stat status;
    REQUIRE(stat(path, &status) == 0 && status.st_ino == handle.inode);
    struct allocation model = {.kind = IMPORTED,
                               .ctx = ctx,
                               .device = ctx->device,
                               .opens = 1,
                               .exported_inode = handle.inode,
                               .exported_id = handle.id};
    TRY(slab_create(handle.slab_size, ctx->device, 0, &model.slab));
    model.range = (struct range){model.slab->range.addr + handle.offset, handle.size};
    model.slab->fd = open(path, O_RDWR | O_CLOEXEC);
    if (!map_file_over(model.slab->range, model.slab->fd)) {
        slab_give_back(model.slab, model.range);
        return CUDA_ERROR_INVALID_HANDLE;
    }
    *out = allocation_add(&model)->range.addr;
    return CUDA_SUCCESS;
}
VARIANT(cuIpcOpenMemHandle, 4010, cuIpcOpenMemHandle_v2, (out, handle, flags), CUdeviceptr *out,
        CUipcMemHandle handle, unsigned flags)

API(cuIpcCloseMemHandle, 4010, CUdeviceptr addr)
{
    ENTER();
    struct allocation *allocation = allocation_starting(addr);
    REQUIRE(allocation && allocation->kind == IMPORTED && allocation->opens > 0);
    if (--allocation->opens == 0) {
        queue_wait_users(allocation->ctx);
        allocation_destroy(allocation_starting(addr));
    }
    return CUDA_SUCCESS;
}
