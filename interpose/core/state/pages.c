#include "interpose/core/state/pages.h"

#include <stdlib.h>

#include "base/addr_map.h"
#include "base/units.h"
#include "pool/size_class.h"

static struct addr_map pages = ADDR_MAP_OF(struct driver_page *);

/* An address can go to another device before its free is noted, and each has a lock of its own. */
static uint64_t key_of(const struct device *device, uint64_t addr)
{
    return addr / DRIVER_PAGE_BYTES * MAX_DEVICES + (uint64_t)(device - devices);
}

struct driver_page *page_join(struct device *device, uint64_t addr, uint64_t bytes)
{
    if (bytes == 0 || bytes >= DRIVER_PAGE_BYTES)
        return NULL;
    struct driver_page **slot = addr_map_put(&pages, key_of(device, addr));
    if (!slot || (!*slot && !(*slot = calloc(1, sizeof **slot))))
        return NULL;
    struct driver_page *page = *slot;
    if (page->blocks++ == 0) {
        page->device = device;
        device->idle_pages++;
    }
    page->device->packed_cached_bytes += bytes;
    return page;
}

bool page_has_blocks(const struct device *device, uint64_t addr)
{
    return addr_map_get(&pages, key_of(device, addr)) != NULL;
}

void page_leave(struct driver_page *page, uint64_t addr, uint64_t bytes)
{
    page->device->packed_cached_bytes -= bytes;
    if (--page->blocks > 0)
        return;
    page->device->idle_pages--;
    addr_map_remove(&pages, addr_map_get(&pages, key_of(page->device, addr)));
    free(page);
}

uint64_t pages_releasable_bytes(const struct device *device, uint64_t cached_bytes)
{
    return minus_or_zero(cached_bytes, device->packed_cached_bytes) +
           device->idle_pages * DRIVER_PAGE_BYTES;
}

void pages_atfork_child(void)
{
    pages = ADDR_MAP_OF(struct driver_page *);
}
