#include "interpose/memory/address.h"

#include "interpose/core/allocations.h"
#include "interpose/core/arena_blocks.h"
#include "interpose/process/process.h"
#include "pool/size_class.h"

/* Not NULL, which some calls treat apart, and below vm.mmap_min_addr, so never mapped. */
enum { UNMAPPED_ADDRESS = 512 };

CUdeviceptr address_base(CUdeviceptr addr)
{
    CUdeviceptr base = 0;
    CUpointer_attribute start = CU_POINTER_ATTRIBUTE_RANGE_START_ADDR;
    /* A block's padding up to the alignment counts as part of it. */
    if (arena_has(addr))
        arena_block_range(&base, NULL, addr - addr % DRIVER_ALIGNMENT);
    else /* unlike cuPointerGetAttribute, this logs no error for pageable memory */
        driver.cuPointerGetAttributes(1, &start, (void *[]){&base}, addr);
    return base ? base : addr;
}

/* False if no block starts at `addr`. */
static bool read_state(CUdeviceptr addr, bool *cached)
{
    const struct allocation *entry = allocation_lock(addr);
    *cached = entry && entry->state == STATE_CACHED;
    shim_unlock();
    return entry;
}

static bool is_freed(CUdeviceptr addr)
{
    bool cached;
    if (read_state(addr, &cached) || read_state(address_base(addr), &cached))
        return cached;
    return arena_has(addr); /* an arena's free space has no entries */
}

CUdeviceptr address_unless_freed(CUdeviceptr addr)
{
    if (!process_is_active() || settings.pool == POOL_OFF || pooling_disabled)
        return addr;
    /* Queries on a freed tensor succeed under PyTorch's own cache too. */
    if (settings.replace_torch && arena_has(addr))
        return addr;
    return is_freed(addr) ? UNMAPPED_ADDRESS : addr;
}

CUdeviceptr address_if_mapped_by_program(CUdeviceptr addr)
{
    return arena_has(addr) && settings.pool == POOL_AUTO ? UNMAPPED_ADDRESS
                                                         : address_unless_freed(addr);
}
