#include "interpose/control/imports.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/cancel.h"
#include "base/clock.h"
#include "base/log.h"
#include "interpose/control/exports.h"
#include "interpose/core/arena_backend.h"
#include "interpose/core/state/order.h"
#include "interpose/process/neighbours.h"
#include "pool/size_class.h"

#define OPEN_TIMEOUT_NS (30 * NS_PER_S) /* for each reply; the exporter may be stopped */
#define CLOSE_TIMEOUT_NS NS_PER_S

struct import {
    struct import *next;
    struct arena_handle handle;
    struct control_request request; /* names the lease */
    uint64_t context_id;
    unsigned opens; /* 0: closed while its work couldn't be waited for, and still mapped */
    uint64_t addr, size;
    uint64_t range_addr, range_bytes, mapped_bytes;
};

static struct import *_Atomic imports; /* changes under the shim's lock */

bool imports_is_arena_handle(const CUipcMemHandle *handle)
{
    return memcmp(handle, ARENA_HANDLE_MAGIC, strlen(ARENA_HANDLE_MAGIC)) == 0;
}

static int ask_exporter(struct import *import, enum control_kind kind, uint64_t deadline_ns,
                        struct control_connection *connection)
{
    import->request.kind = kind;
    int error = control_connect(&import->handle.exporter, deadline_ns, connection);
    return error ? error : control_request(*connection, import->request);
}

/* Unmaps, and ends the lease. Waiting for the reply lets the exporter count on the memory as soon
 * as the close returns. With a timeout of 0 it never blocks. */
static void discard(struct import *import, uint64_t timeout_ns)
{
    HOLD_CANCELLATION();
    if (import->mapped_bytes)
        driver.cuMemUnmap(import->range_addr, import->mapped_bytes);
    if (import->range_addr)
        driver.cuMemAddressFree(import->range_addr, import->range_bytes);
    uint64_t deadline_ns = clock_now_ns() + timeout_ns;
    struct control_connection connection;
    struct control_reply reply;
    if (ask_exporter(import, CONTROL_IPC_CLOSE, deadline_ns, &connection) == 0)
        control_await(connection, deadline_ns, &reply, NULL);
    free(import);
}

static CUresult reserve_range(struct import *import, const struct control_chunks *chunks)
{
    CUdeviceptr base;
    import->size = chunks->block_bytes;
    import->range_bytes = chunks->all_bytes;
    CUresult status =
        driver.cuMemAddressReserve(&base, import->range_bytes, DRIVER_PAGE_BYTES, 0, 0);
    if (status == CUDA_SUCCESS) {
        import->range_addr = base;
        import->addr = base + chunks->block_offset;
    }
    return status;
}

static CUresult map_chunk(struct import *import, int fd, uint64_t bytes)
{
    CUmemGenericAllocationHandle handle;
    if (bytes > import->range_bytes - import->mapped_bytes)
        return CUDA_ERROR_MAP_FAILED;
    CUresult status = driver.cuMemImportFromShareableHandle(
        &handle, (void *)(intptr_t)fd, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    if (status != CUDA_SUCCESS)
        return status;
    status = driver.cuMemMap(import->range_addr + import->mapped_bytes, bytes, 0, handle, 0);
    driver.cuMemRelease(handle);
    import->mapped_bytes += status == CUDA_SUCCESS ? bytes : 0;
    return status;
}

/* The first two statuses are the driver's for a freed block and for a dead exporter. */
static CUresult explain(int error, const struct import *import)
{
    if (error == ENOENT)
        return CUDA_ERROR_INVALID_VALUE;
    bool gone = error == ECONNREFUSED || error == ECONNRESET || error == ESHUTDOWN;
    log_error("can't open an IPC handle from the arena of process %u, which %s; if it is running, "
              "start it with MEMPOOL_POOL=fine",
              import->handle.exporter.pid,
              gone                 ? "has ended or is in another network namespace"
              : error == EPERM     ? "is another user's"
              : error == ETIMEDOUT ? "doesn't answer"
                                   : "couldn't send its descriptors");
    return gone ? CUDA_ERROR_INVALID_HANDLE : CUDA_ERROR_MAP_FAILED;
}

static CUresult map_next_chunks(struct import *import)
{
    uint64_t deadline_ns = clock_now_ns() + OPEN_TIMEOUT_NS;
    struct control_connection connection;
    struct control_reply reply;
    struct control_fds fds;
    int error = ask_exporter(import, CONTROL_IPC_OPEN, deadline_ns, &connection);
    if (error || (error = control_await(connection, deadline_ns, &reply, &fds)))
        return explain(error, import);

    CUresult status = fds.count == 0       ? CUDA_ERROR_MAP_FAILED
                      : import->range_addr ? CUDA_SUCCESS
                                           : reserve_range(import, &reply.chunks);
    for (size_t i = 0; i < fds.count && status == CUDA_SUCCESS; i++)
        status = map_chunk(import, fds.fds[i], reply.chunks.bytes[i]);
    control_close_fds(&fds);
    import->request.ipc.from = import->range_addr + import->mapped_bytes - import->addr;
    return status;
}

static CUresult map_block(struct import *import, int device)
{
    HOLD_CANCELLATION();
    CUresult status;
    do
        status = map_next_chunks(import);
    while (status == CUDA_SUCCESS && import->request.ipc.from < import->size);
    return status ? status
                  : arena_set_access(device, import->range_addr, import->mapped_bytes, true);
}

/* Opening a handle again in a context gives the same address, and takes one more close. */
static bool reopen(CUdeviceptr *out, const struct arena_handle *handle, uint64_t context_id)
{
    for (struct import *import = imports; import; import = import->next) {
        if (import->context_id == context_id && import->opens > 0 &&
            memcmp(&import->handle, handle, sizeof *handle) == 0) {
            import->opens++;
            *out = import->addr;
            return true;
        }
    }
    return false;
}

/* Takes over a mapped import. Another thread may have opened the same handle meanwhile. */
static CUresult publish(CUdeviceptr *out, struct import *import)
{
    shim_lock();
    const struct context *context = context_with_id(import->context_id);
    bool is_new = context && !reopen(out, &import->handle, import->context_id);
    if (is_new) {
        for (const struct context *other = contexts; other; other = other->next)
            if (other->device != context->device)
                arena_set_access(other->device, import->range_addr, import->mapped_bytes, true);
        import->next = imports;
        imports = import;
        *out = import->addr;
    }
    shim_unlock();
    if (!is_new)
        discard(import, CLOSE_TIMEOUT_NS);
    return context ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult imports_open(CUdeviceptr *out, const CUipcMemHandle *opaque, unsigned flags)
{
    static _Atomic uint64_t last_ticket;
    struct arena_handle handle;
    memcpy(&handle, opaque, sizeof handle);
    if (!out || flags & ~CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
        return CUDA_ERROR_INVALID_VALUE;
    CUcontext current = driver_current();
    int device = device_current();
    shim_lock();
    const struct context *context = context_owning(current, device);
    uint64_t context_id = context ? context->id : 0;
    bool reopened = reopen(out, &handle, context_id);
    shim_unlock();
    if (reopened)
        return CUDA_SUCCESS;
    if (!context_id || own_address(devices[device].uuid).token == handle.exporter.token)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (!sockets_are_listening(device)) { /* the exporter would take us for dead */
        log_error("can't open an IPC handle from the arena without the control socket; leave out "
                  "MEMPOOL_CONTROL=off, or run process %u with MEMPOOL_POOL=fine",
                  handle.exporter.pid);
        return CUDA_ERROR_NOT_SUPPORTED;
    }

    struct import *import = calloc(1, sizeof *import);
    if (!import)
        return CUDA_ERROR_OUT_OF_MEMORY;
    import->handle = handle;
    import->context_id = context_id;
    import->opens = 1;
    import->request.ipc.addr = handle.addr;
    import->request.ipc.serial = handle.serial;
    import->request.ipc.ticket = ++last_ticket;
    import->request.ipc.importer = own_address(devices[device].uuid);
    CUresult status = map_block(import, device);
    if (status == CUDA_SUCCESS)
        return publish(out, import);
    discard(import, 0);
    return status;
}

/* Unlinks a context's imports, or only its closed ones, and returns them as a list. */
static struct import *take_out(uint64_t context_id, bool only_closed)
{
    struct import *kept = NULL, *taken = NULL;
    for (struct import *import = imports, *next; import; import = next) {
        bool takes = import->context_id == context_id && (!only_closed || import->opens == 0);
        struct import **list = takes ? &taken : &kept;
        next = import->next;
        import->next = *list;
        *list = import;
    }
    imports = kept;
    return taken;
}

static void discard_all(struct import *list, uint64_t timeout_ns)
{
    for (struct import *next; list; list = next) {
        next = list->next;
        discard(list, timeout_ns);
    }
}

/* The last close waits for the device, as the driver's does; cuMemUnmap wouldn't. */
CUresult imports_close(uint64_t addr)
{
    CUcontext current = driver_current();
    shim_lock();
    struct import *import = imports, *closed = NULL;
    while (import && !(import->addr == addr && import->opens > 0))
        import = import->next;
    bool found = import;
    if (found && --import->opens == 0) {
        uint64_t context_id = import->context_id;
        closed = take_out(context_id, true);
        if (!order_wait(context_with_id(context_id), current) && context_with_id(context_id)) {
            for (struct import *next; closed; closed = next) {
                next = closed->next;
                closed->next = imports;
                imports = closed;
            }
        }
    }
    shim_unlock();
    discard_all(closed, CLOSE_TIMEOUT_NS);
    return found ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

struct imported_block {
    uint64_t addr, size; /* 0 if the address is in the chunks, but outside the block */
    CUcontext context;
};

static bool find(uint64_t addr, struct imported_block *out)
{
    if (LIKELY(!imports))
        return false;
    shim_lock();
    const struct import *import = imports;
    while (import && addr - import->range_addr >= import->range_bytes)
        import = import->next;
    const struct context *context = import ? context_with_id(import->context_id) : NULL;
    *out = context && import->opens > 0 && addr - import->addr < import->size
               ? (struct imported_block){import->addr, import->size, context->handle}
               : (struct imported_block){0};
    shim_unlock();
    return import;
}

bool imports_have(uint64_t addr)
{
    struct imported_block block;
    return find(addr, &block);
}

bool imports_correct_range(CUdeviceptr *base, size_t *size, uint64_t addr)
{
    struct imported_block block;
    if (!find(addr, &block))
        return true;
    *base = block.addr;
    *size = block.size;
    return block.addr != 0;
}

void imports_correct_attribute(void *value, CUpointer_attribute attribute, uint64_t addr)
{
    struct imported_block block;
    if (attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR && find(addr, &block))
        *(CUdeviceptr *)value = block.addr;
    else if (attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE && find(addr, &block))
        *(size_t *)value = block.size;
    else if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT && find(addr, &block))
        *(CUcontext *)value = block.context;
}

void imports_share(int device)
{
    for (const struct import *import = imports; import; import = import->next)
        arena_set_access(device, import->range_addr, import->mapped_bytes, true);
}

void imports_teardown(const struct context *context)
{
    discard_all(take_out(context->id, false), 0);
}

void imports_atfork_child(void)
{
    imports = NULL;
}
