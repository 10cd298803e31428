#include "interpose/pause/evict.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "interpose/core/allocations.h"
#include "interpose/core/arena_backend.h"
#include "interpose/pause/registered.h"
#include "interpose/pause/transfer.h"
#include "interpose/process/host_memory.h"
#include "interpose/process/process.h"
#include "pool/size_class.h"

void (*evict_visit_imported)(void (*visit)(uint64_t addr, uint64_t bytes));

/* The chunks that are moving, a context's side by side. */
static struct {
    struct host_copy *copies;
    struct context **owners;
    size_t count;
    uint64_t bytes;
} moving;

void evict_atfork_child(void)
{
    moving = (__typeof__(moving)){0};
}

static void clear_list(void)
{
    free(moving.copies);
    free(moving.owners);
    evict_atfork_child();
}

static bool make_list(void)
{
    size_t most = 1;
    for (const struct context *context = contexts; context; context = context->next)
        most += context->arena ? context->arena->chunks.count : 0;
    moving.copies = calloc(most, sizeof *moving.copies);
    moving.owners = calloc(most, sizeof(struct context *));
    return moving.copies && moving.owners;
}

static void list_chunk(struct context *owner, struct host_copy copy)
{
    moving.owners[moving.count] = owner;
    moving.copies[moving.count++] = copy;
    moving.bytes += copy.bytes;
}

/* Takes the chunks under a block off the list. */
static void leave_block(uint64_t addr, uint64_t bytes)
{
    for (struct host_copy *copy = moving.copies; copy < moving.copies + moving.count; copy++) {
        if (copy->addr < addr + bytes && addr < copy->addr + copy->bytes) {
            moving.bytes -= copy->bytes;
            copy->bytes = 0;
        }
    }
}

/* Whoever imported or registered a block would go on using its old pages. */
static void leave_shared_blocks(void)
{
    for (int device = 0; device < MAX_DEVICES; device++) {
        const struct addr_map *entries = &arena_allocations[device].entries;
        size_t cursor = 0;
        for (const struct allocation *entry; (entry = addr_map_next(entries, &cursor));)
            if (entry->block->exported || entry->sync_memops)
                leave_block(entry->block->addr, entry->block->bytes);
    }
    if (evict_visit_imported)
        evict_visit_imported(leave_block);

    size_t kept = 0;
    for (size_t i = 0; i < moving.count; i++) {
        moving.owners[kept] = moving.owners[i];
        moving.copies[kept] = moving.copies[i];
        kept += moving.copies[i].bytes > 0;
    }
    moving.count = kept;
}

/* Returns why any were left out. A chunk of size 0 is being unmapped. */
static enum pause_reason list_movable_chunks(void)
{
    if (settings.swap != SWAP_OFF)
        return REASON_SWAP;
    for (struct context *context = contexts; context; context = context->next) {
        if (!context->arena || context->closing)
            continue;
        size_t cursor = 0;
        for (const uint64_t *size; (size = addr_map_next(&context->arena->chunks, &cursor));)
            if (*size && !addr_map_get(&context->arena->host_copies, addr_map_key(size)))
                list_chunk(context, (struct host_copy){addr_map_key(size), *size, NULL});
    }
    size_t mapped = moving.count;
    bool is_registered = memory_may_be_registered();
    if (is_registered || arenas_are_aliased)
        moving.count = 0;
    leave_shared_blocks();
    return moving.count == mapped ? REASON_NONE : is_registered ? REASON_RDMA : REASON_SHARED;
}

/* One mapping, which is unmapped chunk by chunk. It is aligned for huge pages, since faults would
 * otherwise take longer than the copy, and a forked child gets none of it. */
static bool map_host_memory(void)
{
    char *start = mmap(NULL, moving.bytes + DRIVER_PAGE_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return false;
    uint64_t skipped = round_up((uintptr_t)start, DRIVER_PAGE_BYTES) - (uintptr_t)start;
    char *at = start + skipped;
    if (skipped)
        munmap(start, skipped);
    munmap(at + moving.bytes, DRIVER_PAGE_BYTES - skipped);
    madvise(at, moving.bytes, MADV_HUGEPAGE);
    madvise(at, moving.bytes, MADV_DONTFORK);
    madvise(at, moving.bytes, MADV_DONTDUMP);
    for (size_t i = 0; i < moving.count; at += moving.copies[i++].bytes)
        moving.copies[i].host = at;
    return true;
}

static bool reserve_entries(void)
{
    for (const struct context *context = contexts; context; context = context->next)
        if (context->arena && !addr_map_reserve(&context->arena->host_copies, moving.count))
            return false;
    return true;
}

static CUresult copy_all(enum direction direction)
{
    CUresult status = CUDA_SUCCESS;
    for (size_t first = 0, end; first < moving.count && status == CUDA_SUCCESS; first = end) {
        for (end = first; end < moving.count && moving.owners[end] == moving.owners[first];)
            end++;
        status = driver.cuCtxPushCurrent_v2(moving.owners[first]->handle);
        if (status == CUDA_SUCCESS) {
            status = transfer(moving.copies + first, end - first, direction);
            driver_pop_context();
        }
    }
    return status;
}

void arenas_free_host_copies(void)
{
    for (size_t i = 0; i < moving.count; i++)
        if (moving.copies[i].host)
            munmap(moving.copies[i].host, moving.copies[i].bytes);
    clear_list();
}

/* The arena takes over each copy whose chunk goes. */
static void unmap_copied_chunks(void)
{
    for (size_t i = 0; i < moving.count; i++) {
        struct host_copy *copy = &moving.copies[i];
        if (arena_unmap_chunk(copy->addr, copy->bytes) != CUDA_SUCCESS)
            continue;
        *(void **)addr_map_put(&moving.owners[i]->arena->host_copies, copy->addr) = copy->host;
        devices[moving.owners[i]->device].evicted_bytes += copy->bytes;
        copy->host = NULL;
    }
}

static struct pause_problem evict_listed(void)
{
    uint64_t spare_bytes = host_memory().spare_bytes;
    struct pause_problem host_full = {REASON_HOST_MEMORY, 0, moving.bytes, spare_bytes};
    if (moving.bytes > spare_bytes || !reserve_entries() || !map_host_memory())
        return host_full;
    CUresult status = copy_all(TO_HOST);
    if (status == TRANSFER_HOST_FULL)
        return host_full;
    if (status != CUDA_SUCCESS)
        return (struct pause_problem){REASON_DRIVER_ERROR, .status = (int32_t)status};
    unmap_copied_chunks();
    return (struct pause_problem){.reason = REASON_NONE};
}

struct pause_problem arenas_evict(enum pause_reason *why_kept)
{
    struct pause_problem problem = {.reason = REASON_NONE};
    *why_kept = REASON_NONE;
    if (make_list())
        *why_kept = list_movable_chunks();
    else
        problem.reason = REASON_HOST_MEMORY;
    if (moving.count > 0)
        problem = evict_listed();
    arenas_free_host_copies();
    return problem;
}

static bool an_evicted_context_is_closing(void)
{
    for (const struct context *context = contexts; context; context = context->next)
        if (context->closing && context->arena && context->arena->host_copies.count > 0)
            return true;
    return false;
}

static void list_evicted_chunks(void)
{
    for (struct context *context = contexts; context; context = context->next) {
        const struct arena_memory *arena = context->arena;
        size_t cursor = 0;
        for (char **host; arena && (host = addr_map_next(&arena->host_copies, &cursor));) {
            uint64_t addr = addr_map_key(host), *size = addr_map_get(&arena->chunks, addr);
            list_chunk(context, (struct host_copy){addr, *size, *host});
        }
    }
}

/* Asked first, so that a process that waits for room doesn't keep taking all that there is. */
static struct pause_problem check_room(void)
{
    for (const struct context *context = contexts; context; context = context->next) {
        uint64_t needed_bytes = devices[context->device].evicted_bytes;
        if (needed_bytes == 0 || context->closing || driver.cuCtxPushCurrent_v2(context->handle))
            continue;
        uint64_t free_bytes = device_free_bytes();
        driver_pop_context();
        if (free_bytes < needed_bytes)
            return (struct pause_problem){REASON_GPU_FULL, 0, needed_bytes, free_bytes};
    }
    return (struct pause_problem){.reason = REASON_NONE};
}

static CUresult map_and_fill(void)
{
    CUresult status = CUDA_SUCCESS;
    size_t mapped = 0;
    while (mapped < moving.count &&
           !(status = arena_map_chunk(moving.owners[mapped], moving.copies[mapped].addr,
                                      moving.copies[mapped].bytes)))
        mapped++;
    if (status == CUDA_SUCCESS)
        status = copy_all(TO_DEVICE);
    for (size_t i = 0; i < mapped && status != CUDA_SUCCESS; i++)
        arena_unmap_chunk(moving.copies[i].addr, moving.copies[i].bytes);
    return status;
}

struct pause_problem arenas_restore(void)
{
    while (an_evicted_context_is_closing() && shim_pause())
        continue;
    struct pause_problem problem = check_room();
    if (problem.reason)
        return problem;
    if (!make_list()) {
        clear_list();
        return (struct pause_problem){.reason = REASON_HOST_MEMORY};
    }
    list_evicted_chunks();
    CUresult status = map_and_fill();
    if (status != CUDA_SUCCESS) {
        clear_list();
        return (struct pause_problem){status == CUDA_ERROR_OUT_OF_MEMORY ? REASON_GPU_FULL
                                                                         : REASON_DRIVER_ERROR,
                                      .status = (int32_t)status};
    }
    for (size_t i = 0; i < moving.count; i++) {
        addr_map_clear(&moving.owners[i]->arena->host_copies);
        devices[moving.owners[i]->device].evicted_bytes = 0;
    }
    return problem;
}
