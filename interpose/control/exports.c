#include "interpose/control/exports.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/cancel.h"
#include "base/log.h"
#include "interpose/core/allocations.h"
#include "interpose/core/arena_backend.h"
#include "interpose/core/arena_blocks.h"
#include "interpose/core/reclaim.h"
#include "interpose/core/state/order.h"
#include "interpose/pause/evict.h"
#include "interpose/process/entry.h"
#include "interpose/process/neighbours.h"
#include "interpose/process/process.h"

_Static_assert(sizeof(struct arena_handle) <= sizeof(CUipcMemHandle), "it must fit the driver's");

/* One mapping of a block by another process. */
struct lease {
    struct lease *next;
    struct block *block; /* gone if its context is */
    uint32_t serial;     /* of its entry */
    uint64_t context_id;
    unsigned source;
    struct control_address importer;
    uint64_t ticket;
    bool closed; /* and to be ended once its context is no longer closing */
};

/* Under the shim's lock. */
static struct lease *leases;
static struct addr_map lease_counts = ADDR_MAP_OF(uint64_t); /* by serial */

static struct allocation *live_block(uint64_t addr)
{
    struct allocation *entry = allocation_at(BY_ADDRESS, addr);
    bool live = entry && allocation_is_in_arena(entry) && entry->state == STATE_LIVE;
    return live && !entry->context->closing ? entry : NULL;
}

static CUresult refuse(const char *reason)
{
    static atomic_flag explained = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&explained))
        log_error("the arena's memory can't be exported for IPC %s; run with MEMPOOL_POOL=fine",
                  reason);
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult exports_get_handle(CUipcMemHandle *out, uint64_t addr)
{
    CUdeviceptr base;
    if (!out || arena_block_range(&base, NULL, addr) != CUDA_SUCCESS)
        return CUDA_ERROR_INVALID_VALUE;
    if (settings.swap != SWAP_OFF)
        return refuse("under MEMPOOL_SWAP");

    shim_lock();
    struct allocation *entry = live_block(base);
    if (!entry) {
        shim_unlock();
        return CUDA_ERROR_INVALID_VALUE;
    }
    struct arena_handle handle = {.addr = base, .serial = entry->serial};
    int device = (uint8_t)entry->device;
    bool supported = entry->context->arena->properties.requestedHandleTypes,
         first = !entry->block->exported;
    entry->block->exported = true;
    /* A barrier (cuCtxWaitEvent) can't order another process, so wait for the work of the block's
     * previous owner. Tensors need no wait: PyTorch sends an event with each. */
    if (first && !settings.replace_torch && order_allows_barriers())
        arena_drain(&entry->context->sources[entry->source]);
    shim_unlock();

    if (!supported || !sockets_are_listening(device))
        return refuse(supported ? "without the control socket" : "on this device");
    memcpy(handle.magic, ARENA_HANDLE_MAGIC, sizeof handle.magic);
    handle.exporter = own_address(devices[device].uuid);
    memset(out, 0, sizeof *out);
    memcpy(out, &handle, sizeof handle);
    entry_obstacle = REASON_SHARED;
    return GATED(CUDA_SUCCESS); /* a pause that came first has then mapped the block again */
}

static void visit_leases(void (*visit)(uint64_t addr, uint64_t bytes))
{
    for (const struct lease *lease = leases; lease; lease = lease->next)
        if (context_with_id(lease->context_id))
            visit(lease->block->addr, lease->block->bytes);
}

static struct lease *lease_of(const struct control_request *request)
{
    struct lease *lease = leases;
    while (lease && (lease->importer.token != request->ipc.importer.token ||
                     lease->ticket != request->ipc.ticket))
        lease = lease->next;
    return lease;
}

static bool take_lease(const struct allocation *entry, const struct control_request *request)
{
    struct lease *lease = malloc(sizeof *lease);
    uint64_t *count = lease ? addr_map_put(&lease_counts, entry->serial) : NULL;
    if (!count) {
        free(lease);
        return false;
    }
    *lease = (struct lease){.next = leases,
                            .block = entry->block,
                            .serial = entry->serial,
                            .context_id = entry->context->id,
                            .source = entry->source,
                            .importer = request->ipc.importer,
                            .ticket = request->ipc.ticket};
    ++*count;
    leases = lease;
    entry->block->imported = true;
    reclaim_from_importers = exports_end_dead_leases;
    evict_visit_imported = visit_leases;
    return true;
}

/* For an address in an arena, the driver gives the range of one cuMemMap. Empty if that fails. */
static struct mapped_range {
    CUdeviceptr addr;
    size_t bytes;
} chunk_at(uint64_t addr)
{
    struct mapped_range chunk;
    CUresult status = driver.cuMemGetAddressRange_v2(&chunk.addr, &chunk.bytes, addr);
    return status == CUDA_SUCCESS ? chunk : (struct mapped_range){0};
}

/* Only the mapping keeps a chunk's memory alive, so its handle has to be retained again. */
static bool export_chunk(struct mapped_range chunk, int *fd)
{
    CUmemGenericAllocationHandle handle;
    if (driver.cuMemRetainAllocationHandle(&handle, (void *)chunk.addr) != CUDA_SUCCESS)
        return false;
    CUresult status = driver.cuMemExportToShareableHandle(
        fd, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    driver.cuMemRelease(handle);
    if (status == CUDA_SUCCESS)
        fcntl(*fd, F_SETFD, FD_CLOEXEC);
    return status == CUDA_SUCCESS;
}

/* From offset `from` of the block on: as many as fit in a reply, or as there are descriptors for.
 */
static void export_chunks(uint64_t addr, uint64_t size, uint64_t from, struct control_chunks *out,
                          struct control_fds *fds)
{
    struct mapped_range first = chunk_at(addr), last = chunk_at(addr + size - 1);
    if (!first.bytes || !last.bytes)
        return;
    out->all_bytes = last.addr + last.bytes - first.addr;
    out->block_offset = addr - first.addr;
    out->block_bytes = size;
    for (uint64_t at = addr + from; at < addr + size && fds->count < CONTROL_MAX_FDS;) {
        struct mapped_range chunk = chunk_at(at);
        if (!export_chunk(chunk, &fds->fds[fds->count]))
            break;
        out->bytes[fds->count++] = chunk.bytes;
        at = chunk.addr + chunk.bytes;
    }
}

void exports_answer_open(int device, const struct control_request *request,
                         struct control_reply *reply, struct control_fds *fds)
{
    uint64_t addr = request->ipc.addr, from = request->ipc.from;
    shim_lock();
    const struct allocation *entry = live_block(addr);
    if (!entry || entry->serial != request->ipc.serial || entry->device != device ||
        !entry->block->exported || from >= entry->size) {
        reply->error = ENOENT;
    } else if (from == 0 && !take_lease(entry, request)) {
        reply->error = ENOMEM;
    } else {
        struct context *context = entry->context;
        uint64_t size = entry->size;
        context_use(context);
        shim_unlock(); /* each chunk takes a millisecond */
        if (driver.cuCtxPushCurrent_v2(context->handle) == CUDA_SUCCESS) {
            export_chunks(addr, size, from, &reply->chunks, fds);
            driver_pop_context();
        }
        shim_lock();
        context_end_use(context);
        reply->error = fds->count > 0 ? 0 : EIO;
    }
    shim_unlock();
}

/* May drop the lock. Returns whether a block went back to its pool. */
static bool end_closed_leases(void)
{
    bool freed = false;
    for (struct lease **link = &leases, *lease; (lease = *link);) {
        struct context *context = context_with_id(lease->context_id);
        if (context && (!lease->closed || context->closing)) {
            link = &lease->next;
            continue;
        }
        *link = lease->next;
        uint64_t *count = addr_map_get(&lease_counts, lease->serial);
        bool was_last = --*count == 0;
        if (was_last)
            addr_map_remove(&lease_counts, count);
        if (was_last && context) {
            freed |= lease->block->freed;
            pool_end_import(context->sources[lease->source].pool, lease->block, clock_now_ns());
            link = &leases; /* the list may have changed meanwhile */
        }
        free(lease);
    }
    return freed;
}

void exports_answer_close(int device, const struct control_request *request,
                          struct control_reply *reply, struct control_fds *fds)
{
    (void)device, (void)reply, (void)fds;
    shim_lock();
    struct lease *lease = lease_of(request);
    if (lease)
        lease->closed = true;
    end_closed_leases();
    shim_unlock();
}

/* A pid would not do: the importer may be in another pid namespace. */
static bool has_died(const struct control_address *importer)
{
    struct control_connection connection;
    int error = control_connect(importer, 0, &connection);
    if (!error)
        close(connection.fd);
    return error == ECONNREFUSED;
}

bool exports_end_dead_leases(void)
{
    HOLD_CANCELLATION();
    uint64_t probed_token = 0;
    bool dead = false;
    shim_lock();
    for (struct lease *lease = leases; lease; lease = lease->next) {
        if (!context_with_id(lease->context_id) || !lease->block->freed)
            continue;
        if (lease->importer.token != probed_token)
            dead = has_died(&lease->importer);
        probed_token = lease->importer.token;
        lease->closed |= dead;
    }
    bool freed = end_closed_leases();
    shim_unlock();
    return freed;
}

void exports_atfork_child(void)
{
    leases = NULL;
    lease_counts = ADDR_MAP_OF(uint64_t);
}
