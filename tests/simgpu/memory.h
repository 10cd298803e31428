/* The address space. Every address that the simulated driver hands out is a real one in this
 * process, committed when first touched. Call with the lock held. */
#pragma once

#include "tests/simgpu/sim.h"

#define HOST_PAGE (4 * KIB)
#define MAX_REQUEST (UINT64_C(1) << 46) /* no device is larger, and rounding this can't wrap */

enum allocation_kind { DEVICE, PINNED, REGISTERED, MANAGED, POOLED, CAPTURED, IMPORTED, MAPPED };

struct range {
    uint64_t addr, size;
};

struct allocation {
    struct range range;
    enum allocation_kind kind;
    CUcontext ctx; /* it dies with this context, if any */
    CUdevice device;
    uint64_t id;
    unsigned flags;
    bool sync_memops;
    bool freeing;              /* a free has been queued or is waiting */
    uint32_t access;           /* MAPPED: a bit for each device that may use it */
    bool read_only;            /* MAPPED */
    struct slab *slab;         /* NULL for REGISTERED and MAPPED */
    CUmemoryPool pool;         /* POOLED */
    struct physical *physical; /* MAPPED */
    unsigned opens;            /* IMPORTED, like the next */
    uint64_t exported_inode, exported_id;
    struct allocation *previous, *next;
};

/* One mapping of host memory, with one allocation in it, or several small ones. */
enum { SLAB_UNITS = DEVICE_PAGE / DEVICE_ALIGNMENT };
struct slab {
    struct range range;
    CUdevice device;
    uint64_t charged_bytes;
    int fd; /* once exported, else -1 */
    /* If shared by small allocations: */
    CUcontext ctx;
    struct slab *next;
    unsigned free_units;
    uint64_t taken[SLAB_UNITS / 64];
};

/* Orders ranges for tsearch; those that overlap are equal. */
int range_compare(const void *a, const void *b);

/* Fresh inaccessible or zeroed pages, or 0. */
uint64_t pages_map(uint64_t size, uint64_t alignment, int protection);

CUresult slab_create(uint64_t size, CUdevice device, uint64_t charged_bytes, struct slab **out);
CUresult slab_take_small(CUcontext ctx, uint64_t size, struct slab **slab, uint64_t *addr);
void slab_give_back(struct slab *slab, struct range range);

/* Registers a copy of `model`. */
struct allocation *allocation_add(const struct allocation *model);

/* The same, in a new slab that takes `charged_bytes` from `account`. Sets *addr. */
CUresult allocation_create(struct allocation model, CUdevice account, uint64_t charged_bytes,
                           CUdeviceptr *addr);

struct allocation *allocation_overlapping(uint64_t addr, uint64_t size);
struct allocation *allocation_at(uint64_t addr);
struct allocation *allocation_starting(uint64_t addr);
struct allocation *allocation_imported(CUcontext ctx, uint64_t inode, uint64_t id);
void allocation_destroy(struct allocation *allocation); /* NULL is fine */
void allocations_destroy_all(CUcontext ctx);

/* Whether a kernel in `ctx`, or a copy on `device` if `ctx` is NULL, may touch all these bytes. */
bool memory_is_usable(CUcontext ctx, CUdevice device, uint64_t addr, uint64_t size);
bool memory_is_read_only(uint64_t addr, uint64_t size); /* any of these usable bytes */

/* The driver's own pools. What they hold above their threshold goes back at the next wait. */
extern atomic_bool pools_have_spare_memory;
void pools_release_spare_memory(void);
void pool_give_back(CUmemoryPool pool, uint64_t size);
CUresult graph_memory_reserve(CUdevice device, uint64_t bytes);
