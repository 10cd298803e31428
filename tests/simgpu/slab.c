/* The pages behind allocations. Small ones share a device page, first fit, and keep old data. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/simgpu/memory.h"

static struct slab *spare; /* an empty shared slab, kept mapped but charged to no device */

uint64_t pages_map(uint64_t size, uint64_t alignment, int protection)
{
    uint64_t page = (uint64_t)getpagesize();
    uint64_t padding = alignment > page ? alignment : 0;
    size = round_up(size, page);
    char *start =
        mmap(NULL, size + padding, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return 0;
    if (padding == 0)
        return (uintptr_t)start;

    uint64_t skipped = round_up((uintptr_t)start, alignment) - (uintptr_t)start;
    if (skipped)
        munmap(start, skipped);
    munmap(start + skipped + size, padding - skipped);
    madvise(start + skipped, size, MADV_NOHUGEPAGE); /* touching a byte should commit little */
    return (uintptr_t)start + skipped;
}

CUresult slab_create(uint64_t size, CUdevice device, uint64_t charged_bytes, struct slab **out)
{
    TRY(device_charge(device, charged_bytes));
    uint64_t addr = pages_map(size, size > MIB ? DEVICE_PAGE : 0, PROT_READ | PROT_WRITE);
    if (!addr) {
        device_refund(device, charged_bytes);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *out = zalloc(sizeof **out);
    **out = (struct slab){{addr, size}, device, charged_bytes, .fd = -1};
    return CUDA_SUCCESS;
}

static unsigned units_of(uint64_t size)
{
    return round_up(size, DEVICE_ALIGNMENT) / DEVICE_ALIGNMENT;
}

/* The first unit from `unit` on that is taken, or that is free. */
static unsigned next_unit(const struct slab *slab, unsigned unit, bool taken)
{
    for (; unit < SLAB_UNITS; unit = (unit / 64 + 1) * 64) {
        uint64_t word = (taken ? slab->taken[unit / 64] : ~slab->taken[unit / 64]) >> unit % 64;
        if (word)
            return unit + __builtin_ctzll(word);
    }
    return SLAB_UNITS;
}

static void flip_units(struct slab *slab, unsigned unit, unsigned count)
{
    for (unsigned run; count > 0; unit += run, count -= run) {
        run = min_u64(count, 64 - unit % 64);
        slab->taken[unit / 64] ^= UINT64_MAX >> (64 - run) << unit % 64;
    }
}

static uint64_t take_units(struct slab *slab, unsigned count)
{
    for (unsigned end = 0; slab->free_units >= count && end < SLAB_UNITS;) {
        unsigned start = next_unit(slab, end, false);
        end = next_unit(slab, start, true);
        if (end - start >= count) {
            flip_units(slab, start, count);
            slab->free_units -= count;
            return slab->range.addr + start * DEVICE_ALIGNMENT;
        }
    }
    return 0;
}

static CUresult add_shared_slab(CUcontext ctx)
{
    struct slab *slab = spare;
    TRY(slab ? device_charge(ctx->device, DEVICE_PAGE)
             : slab_create(DEVICE_PAGE, ctx->device, DEVICE_PAGE, &slab));
    spare = NULL;
    slab->device = ctx->device;
    slab->ctx = ctx;
    slab->free_units = SLAB_UNITS;
    slab->next = ctx->shared_slabs;
    ctx->shared_slabs = slab;
    return CUDA_SUCCESS;
}

CUresult slab_take_small(CUcontext ctx, uint64_t size, struct slab **slab, uint64_t *addr)
{
    for (*slab = ctx->shared_slabs; *slab; *slab = (*slab)->next)
        if ((*addr = take_units(*slab, units_of(size))))
            return CUDA_SUCCESS;
    TRY(add_shared_slab(ctx));
    *slab = ctx->shared_slabs;
    *addr = take_units(*slab, units_of(size));
    return CUDA_SUCCESS;
}

void slab_give_back(struct slab *slab, struct range range)
{
    if (slab->ctx) {
        flip_units(slab, (range.addr - slab->range.addr) / DEVICE_ALIGNMENT, units_of(range.size));
        slab->free_units += units_of(range.size);
        if (slab->free_units < SLAB_UNITS)
            return;
        struct slab **link = &slab->ctx->shared_slabs;
        while (*link != slab)
            link = &(*link)->next;
        *link = slab->next;
    }
    device_refund(slab->device, slab->charged_bytes);
    if (slab->ctx && slab->fd < 0 && !spare) {
        spare = slab;
        return;
    }
    munmap((void *)slab->range.addr, slab->range.size);
    if (slab->fd >= 0)
        close(slab->fd);
    free(slab);
}
