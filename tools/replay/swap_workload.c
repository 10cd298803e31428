#include "tools/replay/swap_workload.h"

#include <stdlib.h>

#include "pool/size_class.h"
#include "pool/swap/swap.h"
#include "tools/replay/sequence.h"

#define LARGEST_DEVICE_BYTES (4096 * GIB) /* bounds the tables of a replay */

struct loader {
    struct swap_workload workload;
    struct addr_map driver_blocks; /* of uint64_t: the bytes of each block that isn't the arena's */
    uint64_t acquired_addr;        /* the latest */
    uint64_t t_ns, held_bytes, peak_held_bytes;
};

static void add(struct loader *loader, enum swap_op_kind kind, uint64_t key, uint64_t bytes)
{
    *ARRAY_PUSH(&loader->workload.ops) = (struct swap_op){kind, key, loader->t_ns, .bytes = bytes};
}

/* Under MEMPOOL_REPLACE_TORCH_ALLOCATOR a tensor and a library's cuMemAlloc have the same `alloc`
 * event, and only the first is pooled. The driver's block has an `acquire` at its own address. */
static bool is_in_arena(const struct loader *loader, const struct event *event)
{
    static const struct options swapping = {.pool = POOL_ARENA};
    struct route_query query = {
        .requester = requester_of(event->flags & FLAG_FRAMEWORK, event->owner == OWNER_NCCL)};
    return event->via == VIA_MALLOC && !(event->flags & FLAG_CAPTURE) && event->size > 0 &&
           route_of(&swapping, query) == ROUTE_POOL && event->addr != loader->acquired_addr;
}

static void add_alloc(struct loader *loader, const struct event *event)
{
    uint64_t bytes = min_u64(max_u64(event->block, event->size), MAX_POOLED_BYTES);
    if (event->owner == OWNER_NCCL)
        add(loader, SWAP_OP_NCCL, 0, 0);
    if (is_in_arena(loader, event)) {
        add(loader, SWAP_OP_ALLOC, event->addr, bytes);
    } else {
        *(uint64_t *)must(addr_map_put(&loader->driver_blocks, event->addr)) = bytes;
        add(loader, SWAP_OP_DRIVER_ALLOC, event->addr, bytes);
    }
}

static void add_free(struct loader *loader, const struct event *event)
{
    uint64_t *bytes = addr_map_get(&loader->driver_blocks, event->addr);
    add(loader, bytes ? SWAP_OP_DRIVER_FREE : SWAP_OP_FREE, event->addr, bytes ? *bytes : 0);
    if (bytes)
        addr_map_remove(&loader->driver_blocks, bytes);
}

static void note_acquire(struct loader *loader, const struct event *event)
{
    loader->acquired_addr = event->addr;
    loader->held_bytes += event->size;
    loader->peak_held_bytes = max_u64(loader->peak_held_bytes, loader->held_bytes);
}

static void add_event(struct loader *loader, const struct event *event)
{
    loader->t_ns = event->t_ns;
    if (event->kind == EVENT_ACQUIRE)
        note_acquire(loader, event);
    else if (event->kind == EVENT_RELEASE)
        loader->held_bytes = minus_or_zero(loader->held_bytes, event->size);
    else if (event->kind == EVENT_SWAP_OUT)
        loader->workload.limit_bytes = loader->peak_held_bytes;
    else if (event->kind == EVENT_ALLOC)
        add_alloc(loader, event);
    else if (event->kind == EVENT_FREE)
        add_free(loader, event);
    else if (event->kind == EVENT_ACCESS)
        add(loader, SWAP_OP_ACCESS, event->addr, 0);
    else if (event->kind == EVENT_WORK)
        add(loader, SWAP_OP_WORK, event->addr, min_u64(event->wait_ns, MAX_DURATION_NS));
    else if (event->kind == EVENT_TIMED)
        add(loader, SWAP_OP_TIMED, 0, min_u64(event->dur_ns, MAX_DURATION_NS));
}

struct swap_workload swap_workload_read(struct reading *reading)
{
    struct loader loader = {.driver_blocks = ADDR_MAP_OF(uint64_t)};
    struct event *link = &loader.workload.link;
    int device = NO_DEVICE;
    for (struct item item; reading_next(reading, &item) == ITEM_EVENT;) {
        const struct event *event = &item.event;
        if (device == NO_DEVICE && (event->kind == EVENT_ACQUIRE || event->kind == EVENT_LINK))
            device = event->device;
        if (device == NO_DEVICE || event->device != device || event->memory != MEMORY_DEVICE)
            continue;
        if (event->kind == EVENT_LINK)
            *link = *event;
        loader.workload.sees_nccl |=
            event->kind == EVENT_WORK && event->addr == SWAP_SIGNATURE_NCCL;
        add_event(&loader, event);
    }
    if (catalog_find_named(&reading->trace.catalog, TABLE_NOTICE, NOTICE_NCCL_UNSEEN))
        loader.workload.sees_nccl = false;
    uint64_t total_bytes = catalog_device(&reading->trace.catalog, link->device)->total_bytes;
    loader.workload.capacity_bytes =
        total_bytes ? min_u64(total_bytes, LARGEST_DEVICE_BYTES) : DEFAULT_DEVICE_BYTES;
    addr_map_clear(&loader.driver_blocks);
    return loader.workload;
}
