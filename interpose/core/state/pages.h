/* The driver packs smaller blocks into pages of 2 MiB, and gives back only whole pages.
 * These counts tell what releasing the cache would free, without a walk. Under the shim's lock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "interpose/core/state/device.h"

struct driver_page {
    struct device *device;
    uint32_t blocks;
    uint32_t live_blocks;
};

/* Counts a new block, as cached. NULL if it has pages of its own, or the host is out of memory. */
struct driver_page *page_join(struct device *device, uint64_t addr, uint64_t bytes);

bool page_has_blocks(const struct device *device, uint64_t addr);

/* For a block that is counted as cached. The page goes with its last block. */
void page_leave(struct driver_page *page, uint64_t addr, uint64_t bytes);

static inline void page_note_live(struct driver_page *page, uint64_t bytes)
{
    page->device->packed_cached_bytes -= bytes;
    page->device->idle_pages -= page->live_blocks++ == 0;
}

static inline void page_note_cached(struct driver_page *page, uint64_t bytes)
{
    page->device->packed_cached_bytes += bytes;
    page->device->idle_pages += --page->live_blocks == 0;
}

/* How much more the driver would have free if it got back `cached_bytes`, which are all the cache.
 */
uint64_t pages_releasable_bytes(const struct device *device, uint64_t cached_bytes);

void pages_atfork_child(void);
