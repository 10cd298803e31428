#include "interpose/memory/driver_pools.h"

#include <string.h>

#include "interpose/core/state/capture.h"
#include "interpose/process/lock.h"

/* `held_bytes` is what a pool, or a device's graphs, had reserved at the last poll. These queries
 * never block, so they run under the lock, which keeps their results in order. */
static struct addr_map pools = ADDR_MAP_OF(struct allocation);
static struct allocation graphs[MAX_DEVICES];
static atomic_bool has_pools; /* so that other programs synchronise without taking the lock */
atomic_bool driver_pools_have_graphs;

/* Whether `query` succeeds. It would invalidate a capture unless the thread's mode is relaxed. */
#define QUERY(query)                                                 \
    ({                                                               \
        bool capturing_ = captures_are_open();                       \
        CUstreamCaptureMode mode_ = capturing_ ? driver_relax() : 0; \
        CUresult status_ = query;                                    \
        if (capturing_)                                              \
            driver_unrelax(mode_);                                   \
        status_ == CUDA_SUCCESS;                                     \
    })

static void update(struct allocation *reserve, uint64_t bytes)
{
    held_change(EVENT_ACQUIRE, reserve, 0, minus_or_zero(bytes, reserve->held_bytes));
    held_change(EVENT_RELEASE, reserve, 0, minus_or_zero(reserve->held_bytes, bytes));
    reserve->held_bytes = bytes;
}

static void poll_pool(struct allocation *reserve)
{
    cuuint64_t bytes;
    if (QUERY(driver.cuMemPoolGetAttribute((CUmemoryPool)addr_map_key(reserve),
                                           CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes)))
        update(reserve, bytes);
}

void driver_pools_watch(CUmemoryPool pool, const struct allocation *what)
{
    shim_lock();
    struct allocation *reserve = addr_map_put(&pools, (uintptr_t)pool);
    if (reserve) {
        reserve->device = what->device;
        reserve->memory = what->memory;
        reserve->via = VIA_POOL;
        atomic_store_explicit(&has_pools, true, memory_order_relaxed);
        poll_pool(reserve);
    }
    shim_unlock();
}

bool driver_pools_exist(void)
{
    return atomic_load_explicit(&has_pools, memory_order_relaxed);
}

void driver_pools_poll(void)
{
    if (!driver_pools_exist())
        return;
    shim_lock();
    size_t cursor = 0;
    for (struct allocation *reserve; (reserve = addr_map_next(&pools, &cursor));)
        poll_pool(reserve);
    shim_unlock();
}

CUresult driver_pools_destroy(CUresult (*destroy)(CUmemoryPool), CUmemoryPool pool)
{
    shim_lock();
    struct allocation *reserve = addr_map_get(&pools, (uintptr_t)pool);
    struct device *device = device_at(reserve ? reserve->device : NO_DEVICE);
    uint64_t bytes = reserve ? reserve->held_bytes : 0;
    device->doubted_bytes += bytes;
    if (reserve) {
        update(reserve, 0);
        addr_map_remove(&pools, reserve);
    }
    shim_unlock();
    CUresult status = destroy(pool);
    device->settled_bytes += bytes;
    return status;
}

void driver_pools_poll_graphs(int device)
{
    cuuint64_t bytes;
    if (!device_in_range(device))
        return;
    shim_lock();
    if (QUERY(driver.cuDeviceGetGraphMemAttribute(device, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT,
                                                  &bytes))) {
        graphs[device].device = device;
        graphs[device].via = VIA_GRAPH;
        update(&graphs[device], bytes);
    }
    shim_unlock();
}

void driver_pools_atfork_child(void)
{
    pools = ADDR_MAP_OF(struct allocation);
    memset(graphs, 0, sizeof graphs);
}
