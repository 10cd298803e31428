/* The frames behind the pages, and the spare ones. */
#include <stdlib.h>

#include "pool/swap/state.h"

static void add_cached(struct swap *swap, int64_t pages)
{
    swap->pool.budget->cached_bytes += (uint64_t)pages * swap->shape.page_bytes;
}

/* Goes around each change to a page: first with -1, then with 1. */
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
    page->in_place = false;
    count_if_empty(swap, page, 1);
}

void page_set_frame(struct swap *swap, struct page *page, struct owned_frame *frame)
{
    count_if_empty(swap, page, -1);
    page->frame = frame;
    count_if_empty(swap, page, 1);
}

void frame_put_spare(struct swap *swap, struct owned_frame *frame)
{
    enum side side = frame->frame.side;
    frame->next_spare = swap->spares[side];
    swap->spares[side] = frame;
    swap->spare_count[side]++;
    add_cached(swap, side == ON_DEVICE);
}

struct owned_frame *frame_take(struct swap *swap, enum side side)
{
    struct owned_frame *frame = swap->spares[side];
    if (frame) {
        swap->spares[side] = frame->next_spare;
        swap->spare_count[side]--;
        add_cached(swap, -(side == ON_DEVICE));
        return frame;
    }
    if ((side == ON_DEVICE && frames_at_hand(swap, 1) == 0) || !(frame = malloc(sizeof *frame)))
        return NULL;
    frame->frame.side = side;
    if (!swap->backend.create(swap->pool.user, &frame->frame)) {
        free(frame);
        return NULL;
    }
    swap->frame_count[side]++;
    return frame;
}

uint64_t swap_room_bytes(const struct swap *swap)
{
    uint64_t page_bytes = swap->shape.page_bytes;
    return (swap->frame_count[ON_DEVICE] +
            swap->backend.device_room(swap->pool.user) / page_bytes) *
           page_bytes;
}

uint64_t frames_at_hand(const struct swap *swap, uint64_t wanted)
{
    uint64_t spare = swap->spare_count[ON_DEVICE];
    if (spare >= wanted)
        return spare;
    return spare + swap->backend.device_room(swap->pool.user) / swap->shape.page_bytes;
}

bool frames_back(struct swap *swap, struct page *page)
{
    struct owned_frame *frame = frame_take(swap, ON_DEVICE);
    if (!frame && !(frame = frame_take(swap, ON_HOST)))
        return false;
    uint64_t addr = page_addr(swap, page), *top = &swap->zone_tops[zone_at(swap, addr)];
    if (!swap->backend.bind(swap->pool.user, addr, &frame->frame, true)) {
        frame_put_spare(swap, frame);
        return false;
    }
    page_set_frame(swap, page, frame);
    page->access = page->wanted = READ_WRITE;
    if (!page->listed)
        swap->listed[swap->listed_count++] = page;
    page->listed = true;
    *top = max_u64(*top, addr + swap->shape.page_bytes);
    return true;
}

void frames_back_ahead(struct swap *swap)
{
    const struct page *end = swap->pages + swap->addresses.bytes / swap->shape.page_bytes;
    struct page *page = page_at(swap, swap->addresses.addr + swap->addresses.bytes / ZONES);
    for (; page < end && swap->spare_count[ON_DEVICE] > 0; page++)
        if (!page->frame && !frames_back(swap, page))
            return;
}

bool page_unbind(struct swap *swap, struct page *page)
{
    if (page->access != NO_ACCESS &&
        !swap->backend.unbind(swap->pool.user, page_addr(swap, page), &page->frame->frame))
        return false;
    page->access = NO_ACCESS;
    return true;
}

bool page_release_if_empty(struct swap *swap, struct page *page, enum side side)
{
    if (page->live_bytes > 0 || !page_is_on(page, side) || page->target ||
        page->epoch > swap->passed_mark.epoch || page_is_held(swap, page) ||
        !page_unbind(swap, page))
        return false;
    frame_put_spare(swap, page->frame);
    page_set_frame(swap, page, NULL);
    return true;
}

uint64_t frames_gather(struct swap *swap, uint64_t wanted)
{
    uint64_t at_hand = frames_at_hand(swap, wanted);
    FOR_EACH_PAGE (page, swap)
        at_hand += at_hand < wanted && page_release_if_empty(swap, page, ON_DEVICE);
    return at_hand;
}

uint64_t frames_destroy_spares(struct swap *swap, enum side side)
{
    uint64_t bytes = swap->spare_count[side] * swap->shape.page_bytes;
    while (swap->spares[side]) {
        struct owned_frame *frame = frame_take(swap, side);
        swap->backend.destroy(swap->pool.user, &frame->frame);
        swap->frame_count[side]--;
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
            page_unbind(swap, page);
            frame_put_spare(swap, page->frame);
            page_set_frame(swap, page, NULL);
        }
    }
    frames_destroy_spares(swap, ON_DEVICE);
    frames_destroy_spares(swap, ON_HOST);
}
