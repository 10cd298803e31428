/* Virtual memory management. Each handle is a stretch of one sparse file, so two mappings of it
 * really are the same bytes. Nothing here waits for the device. */
#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/simgpu/memory.h"

struct physical {
    struct object object; /* a reference for each mapping, and one for being listed */
    CUmemAllocationProp properties;
    CUdevice account;
    unsigned retains;
    uint64_t offset, size;
    int file;    /* another process's, if imported */
    bool shared; /* exported or imported, so its contents outlast this process's use */
};

static void *reservations;
static int file = -1;
static uint64_t file_size;

static bool is_whole_pages(uint64_t addr, uint64_t size)
{
    return size > 0 && (addr | size) % DEVICE_PAGE == 0;
}

static struct range *reservation_at(uint64_t addr)
{
    struct range **node = tfind(&(struct range){addr, 1}, &reservations, range_compare);
    return node ? *node : NULL;
}

API(cuMemGetAllocationGranularity, 10020, size_t *out, const CUmemAllocationProp *properties,
    CUmemAllocationGranularity_flags option)
{
    ENTER();
    REQUIRE(out && properties);
    *out = DEVICE_PAGE;
    return CUDA_SUCCESS;
}

API(cuMemAddressReserve, 10020, CUdeviceptr *out, size_t size, size_t alignment, CUdeviceptr hint,
    unsigned long long flags)
{
    ENTER();
    REQUIRE(out && is_whole_pages(0, size) && !(alignment & (alignment - 1)) && flags == 0);
    uint64_t addr =
        size > MAX_REQUEST ? 0 : pages_map(size, max_u64(alignment, DEVICE_PAGE), PROT_NONE);
    if (!addr)
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct range *reservation = zalloc(sizeof *reservation);
    *reservation = (struct range){addr, size};
    tsearch(reservation, &reservations, range_compare);
    *out = addr;
    return CUDA_SUCCESS;
}

API(cuMemAddressFree, 10020, CUdeviceptr addr, size_t size)
{
    ENTER();
    struct range *reservation = reservation_at(addr);
    REQUIRE(reservation && reservation->addr == addr && reservation->size == size);
    REQUIRE(!allocation_overlapping(addr, size));
    tdelete(reservation, &reservations, range_compare);
    munmap((void *)addr, size);
    free(reservation);
    return CUDA_SUCCESS;
}

static void finish_physical(void *object)
{
    struct physical *physical = object;
    if (!physical->shared)
        fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)physical->offset,
                  (off_t)physical->size);
    if (physical->file == file)
        device_refund(physical->account, physical->size);
    else
        close(physical->file);
}

API(cuMemCreate, 10020, CUmemGenericAllocationHandle *out, size_t size,
    const CUmemAllocationProp *properties, unsigned long long flags)
{
    ENTER();
    REQUIRE(out && properties && is_whole_pages(0, size) && flags == 0);
    REQUIRE(properties->type == CU_MEM_ALLOCATION_TYPE_PINNED && properties->location.type);
    CUdevice account = SIMGPU_HOST;
    if (properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE)
        TRY(device_check(account = properties->location.id));
    if (properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN)
        TRY(device_check(account = properties->location.id & UINT8_MAX));
    TRY(device_charge(account, size));

    if (file < 0)
        file = memfd_create("simgpu-vmm", MFD_CLOEXEC);
    if (ftruncate(file, (off_t)(file_size + size)) != 0)
        die("cuMemCreate", "can't grow the file behind the handles");
    struct physical *physical = object_create(PHYSICAL, sizeof *physical, NULL, finish_physical);
    *physical =
        (struct physical){physical->object, *properties, account, 1, file_size, size, file, false};
    file_size += size;
    *out = (uintptr_t)physical;
    return CUDA_SUCCESS;
}

#define ENTER_HANDLE()                                     \
    ENTER();                                               \
    struct physical *physical = (struct physical *)handle; \
    REQUIRE(object_check(physical, PHYSICAL) == CUDA_SUCCESS && physical->retains > 0)

/* The handle stays listed while it is mapped, since it can be retained again from its address. */
static void forget_if_unused(struct physical *physical)
{
    if (physical->retains == 0 && physical->object.references == 1)
        object_destroy(physical);
}

API(cuMemRelease, 10020, CUmemGenericAllocationHandle handle)
{
    ENTER_HANDLE();
    physical->retains--;
    forget_if_unused(physical);
    return CUDA_SUCCESS;
}

API(cuMemGetAllocationPropertiesFromHandle, 10020, CUmemAllocationProp *out,
    CUmemGenericAllocationHandle handle)
{
    ENTER_HANDLE();
    *out = physical->properties;
    return CUDA_SUCCESS;
}

API(cuMemRetainAllocationHandle, 11000, CUmemGenericAllocationHandle *out, void *addr)
{
    ENTER();
    const struct allocation *mapping = allocation_at((uintptr_t)addr);
    REQUIRE(out && mapping && mapping->physical);
    mapping->physical->retains++;
    *out = (uintptr_t)mapping->physical;
    return CUDA_SUCCESS;
}

/* The descriptor is the file opened anew. Its position is the handle's offset, which is whole
 * pages, plus the number of the handle's pages. */
API(cuMemExportToShareableHandle, 10020, void *out, CUmemGenericAllocationHandle handle,
    CUmemAllocationHandleType type, unsigned long long flags)
{
    ENTER_HANDLE();
    REQUIRE(out && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
            physical->properties.requestedHandleTypes & type);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", physical->file);
    int fd = *(int *)out = open(path, O_RDWR | O_CLOEXEC);
    if (lseek(fd, (off_t)(physical->offset + physical->size / DEVICE_PAGE), SEEK_SET) < 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    physical->shared = true;
    return CUDA_SUCCESS;
}

API(cuMemImportFromShareableHandle, 10020, CUmemGenericAllocationHandle *out, void *shared,
    CUmemAllocationHandleType type)
{
    ENTER();
    off_t position = lseek((int)(intptr_t)shared, 0, SEEK_CUR);
    REQUIRE(out && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && position > 0);
    struct physical *physical = object_create(PHYSICAL, sizeof *physical, NULL, finish_physical);
    *physical = (struct physical){
        .object = physical->object,
        .retains = 1,
        .offset = position - position % DEVICE_PAGE,
        .size = position % DEVICE_PAGE * DEVICE_PAGE,
        .file = fcntl((int)(intptr_t)shared, F_DUPFD_CLOEXEC, 0),
        .shared = true,
    };
    *out = (uintptr_t)physical;
    return CUDA_SUCCESS;
}

API(cuMemMap, 10020, CUdeviceptr addr, size_t size, size_t offset,
    CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    ENTER_HANDLE();
    const struct range *reservation = reservation_at(addr);
    REQUIRE(is_whole_pages(addr, size) && flags == 0 && reservation);
    if (offset != 0 || size != physical->size)
        return CUDA_ERROR_NOT_SUPPORTED;
    REQUIRE(addr + size <= reservation->addr + reservation->size);
    REQUIRE(!allocation_overlapping(addr, size));
    if (mmap((void *)addr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, physical->file,
             (off_t)physical->offset) == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    object_hold(physical);
    allocation_add(&(struct allocation){.range = {addr, size},
                                        .kind = MAPPED,
                                        .device = physical->properties.location.id,
                                        .physical = physical});
    return CUDA_SUCCESS;
}

static bool is_whole_mappings(uint64_t addr, uint64_t size)
{
    uint64_t end = addr + size;
    for (const struct allocation *mapping;
         addr < end && (mapping = allocation_starting(addr)) && mapping->kind == MAPPED;)
        addr += mapping->range.size;
    return size > 0 && addr == end;
}

API(cuMemUnmap, 10020, CUdeviceptr addr, size_t size)
{
    ENTER();
    REQUIRE(is_whole_mappings(addr, size));
    for (struct allocation *mapping; (mapping = allocation_overlapping(addr, size));) {
        struct physical *physical = mapping->physical;
        allocation_destroy(mapping);
        forget_if_unused(physical);
    }
    if (mmap((void *)addr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED,
             -1, 0) == MAP_FAILED)
        die("cuMemUnmap", "too many mappings");
    return CUDA_SUCCESS;
}

API(cuMemSetAccess, 10020, CUdeviceptr addr, size_t size, const CUmemAccessDesc *rights,
    size_t count)
{
    ENTER();
    REQUIRE(rights && count && is_whole_mappings(addr, size));
    uint32_t granted = 0, revoked = 0;
    for (size_t i = 0; i < count; i++) {
        if (rights[i].location.type != CU_MEM_LOCATION_TYPE_DEVICE)
            continue;
        TRY(device_check(rights[i].location.id));
        *(rights[i].flags ? &granted : &revoked) |= 1U << rights[i].location.id;
    }
    for (uint64_t end = addr + size; addr < end;) {
        struct allocation *mapping = allocation_at(addr);
        mapping->access = (mapping->access & ~revoked) | granted;
        mapping->read_only = rights[0].flags == CU_MEM_ACCESS_FLAGS_PROT_READ;
        addr += mapping->range.size;
    }
    return CUDA_SUCCESS;
}

API(cuMemGetAccess, 10020, unsigned long long *out, const CUmemLocation *location, CUdeviceptr addr)
{
    ENTER();
    const struct allocation *mapping = allocation_at(addr);
    REQUIRE(out && location && mapping && mapping->kind == MAPPED);
    TRY(device_check(location->id));
    *out = mapping->access >> location->id & 1 ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : 0;
    return CUDA_SUCCESS;
}
