/* Creates frames, maps them to pages and keeps the spare ones. Spare device frames, and those of
 * empty pages, count as the pool's cache. */
#include <stdlib.h>

#include "pool/swap/state.h"

static void add_cached(struct swap *swap, int64_t pages)
{
    swap->pool.budget->cached_bytes += (uint64_t)pages * swap->config.page_bytes;
}

/* Call with -1 before a change to the page, and with 1 after it. */
static void count_if_empty(struct swap *swap, const struct page *page, int sign)
{
    if (page->live_bytes == 0 && page_is_on(page, ON_DEVICE)) {
        swap->empty_pages += sign;
        add_cached(swap, sign);
    }
}

void page_add_live(struct swap *swap, struct page *page, int64_t bytes)
{
    count_if_empty(swap, page, -1);
    page->live_bytes += bytes;
    if (page->live_bytes < page->sleeping_bytes) {
        page->sleeping_bytes = 0;
        page->zero_copy = false;
    }
    count_if_empty(swap, page, 1);
}

void page_set_frame(struct swap *swap, struct page *page, struct frame *frame)
{
    count_if_empty(swap, page, -1);
    page->frame = frame;
    count_if_empty(swap, page, 1);
}

void frame_put_spare(struct swap *swap, struct frame *frame)
{
    enum location location = frame->location;
    frame->next_spare = swap->spares[location];
    swap->spares[location] = frame;
    swap->spare_count[location]++;
    add_cached(swap, location == ON_DEVICE);
}

struct frame *frame_take(struct swap *swap, enum location location)
{
    struct frame *frame = swap->spares[location];
    if (frame) {
        swap->spares[location] = frame->next_spare;
        swap->spare_count[location]--;
        add_cached(swap, -(location == ON_DEVICE));
        return frame;
    }
    if ((location == ON_DEVICE && frames_available(swap, 1) == 0) ||
        !(frame = malloc(sizeof *frame)))
        return NULL;
    frame->location = location;
    if (!swap->backend.create(swap->pool.user, frame)) {
        free(frame);
        return NULL;
    }
    swap->frame_count[location]++;
    return frame;
}

uint64_t swap_capacity_bytes(const struct swap *swap)
{
    uint64_t page_bytes = swap->config.page_bytes;
    return (swap->frame_count[ON_DEVICE] +
            swap->backend.available_bytes(swap->pool.user) / page_bytes) *
           page_bytes;
}

uint64_t frames_available(const struct swap *swap, uint64_t wanted)
{
    uint64_t spare = swap->spare_count[ON_DEVICE];
    if (spare >= wanted)
        return spare;
    return spare + swap->backend.available_bytes(swap->pool.user) / swap->config.page_bytes;
}

bool page_populate(struct swap *swap, struct page *page)
{
    struct frame *frame = frame_take(swap, ON_DEVICE);
    if (!frame && !(frame = frame_take(swap, ON_HOST)))
        return false;
    uint64_t addr = page_addr(swap, page), *top = &swap->zone_tops[zone_at(swap, addr)];
    if (!swap->backend.map(swap->pool.user, addr, frame, true)) {
        frame_put_spare(swap, frame);
        return false;
    }
    page_set_frame(swap, page, frame);
    page->access = page->wanted = READ_WRITE;
    if (!page->touched)
        swap->touched[swap->touched_count++] = page;
    page->touched = true;
    *top = max_u64(*top, addr + swap->config.page_bytes);
    return true;
}

void frames_populate_ahead(struct swap *swap)
{
    const struct page *end = swap->pages + swap->addresses.bytes / swap->config.page_bytes;
    struct page *page = page_at(swap, swap->addresses.addr + swap->addresses.bytes / ZONES);
    for (; page < end && swap->spare_count[ON_DEVICE] > 0; page++)
        if (!page->frame && !page_is_decoy(swap, page) && !page_populate(swap, page))
            return;
}

bool page_unmap(struct swap *swap, struct page *page)
{
    if (page->access != NO_ACCESS &&
        !swap->backend.unmap(swap->pool.user, page_addr(swap, page), page->frame))
        return false;
    page->access = NO_ACCESS;
    return true;
}

bool page_release_if_empty(struct swap *swap, struct page *page, enum location location)
{
    if (page->live_bytes > 0 || !page_is_on(page, location) || page->target ||
        page->epoch > swap->completed.epoch || page_is_locked(swap, page) ||
        !page_unmap(swap, page))
        return false;
    frame_put_spare(swap, page->frame);
    page_set_frame(swap, page, NULL);
    return true;
}

uint64_t frames_reclaim(struct swap *swap, uint64_t wanted)
{
    uint64_t available = frames_available(swap, wanted);
    FOR_EACH_PAGE (page, swap)
        available += available < wanted && page_release_if_empty(swap, page, ON_DEVICE);
    return available;
}

uint64_t frames_destroy_spares(struct swap *swap, enum location location)
{
    uint64_t bytes = swap->spare_count[location] * swap->config.page_bytes;
    while (swap->spares[location]) {
        struct frame *frame = frame_take(swap, location);
        swap->backend.destroy(swap->pool.user, frame);
        swap->frame_count[location]--;
        free(frame);
    }
    return bytes;
}

void frames_destroy_all(struct swap *swap)
{
    FOR_EACH_PAGE (page, swap) {
        if (page->target)
            frame_put_spare(swap, page->target);
        if (page->frame) {
            page_unmap(swap, page);
            frame_put_spare(swap, page->frame);
            page_set_frame(swap, page, NULL);
        }
    }
    frames_destroy_spares(swap, ON_DEVICE);
    frames_destroy_spares(swap, ON_HOST);
}
