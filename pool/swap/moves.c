/* The steps of a move. A page can't be written from before its copy starts until it has its new
 * frame, so the two frames never differ.
 *
 * Mapping is slow for host memory, and for any memory while a copy runs. So access is taken away at
 * once but given only at the end of the call: on the device, then the copies start, then on the
 * host. */
#include "pool/swap/state.h"

enum { MOST_TRIES = 8 };

/* For a page that the schedule has on its way, or on the host. */
static enum access scheduled_access(const struct swap *swap)
{
    return swap->pool.options.swap_unseen == UNSEEN_READ ? READ_ONLY : NO_ACCESS;
}

bool move_begin(struct swap *swap, struct page *page, bool background)
{
    struct owned_frame *target = frame_take(swap, page_is_on(page, ON_HOST) ? ON_DEVICE : ON_HOST);
    if (!target)
        return false;
    /* Also when the program is held back, for the sake of work that no hook sees. */
    if (page->access == READ_WRITE && !page_unbind(swap, page)) {
        frame_put_spare(swap, target);
        return false;
    }
    const struct outlook *outlook = &page->outlook;
    uint64_t addr = page_addr(swap, page);
    page->move = (struct move){addr,
                               outlook->start - addr,
                               outlook->end - outlook->start,
                               &page->frame->frame,
                               &target->frame,
                               background};
    page->target = target;
    page->wanted = background ? scheduled_access(swap) : NO_ACCESS;
    page->queued = swap->unresumed = true;
    page->cancelled = false;
    swap->moving_pages++;
    return true;
}

void page_open(struct swap *swap, struct page *page)
{
    swap->unresumed |= page->wanted != READ_WRITE;
    page->wanted = READ_WRITE;
    page->cancelled = true;
    page->queued = false;
}

static void start_copies(struct swap *swap)
{
    FOR_EACH_PAGE (page, swap) {
        if (page->queued && !swap->backend.copy(swap->pool.user, &page->move))
            page_open(swap, page);
        page->queued = false;
    }
}

static void end_move(struct swap *swap, struct page *page)
{
    struct owned_frame *spare = page->target;
    if (!page->cancelled && page_unbind(swap, page)) {
        spare = page->frame;
        page_set_frame(swap, page, page->target);
        swap->backend.moved(swap->pool.user, &page->move);
    }
    bool scheduled_away = page->move.background && !page->cancelled && page_is_on(page, ON_HOST);
    page->wanted = scheduled_away ? scheduled_access(swap) : READ_WRITE;
    page->target = NULL;
    frame_put_spare(swap, spare);
}

bool swap_settle(struct swap *swap)
{
    start_copies(swap);
    if (!swap->backend.drain(swap->pool.user))
        return false;
    swap->pool.ordered_stamp = swap->drained_stamp = swap->pool.last_stamp;
    FOR_EACH_PAGE (page, swap) {
        if (page->target)
            end_move(swap, page);
        page_release_if_empty(swap, page, ON_HOST);
    }
    swap->moving_pages = 0;
    swap->unresumed = true;
    return true;
}

static bool give_access(struct swap *swap, struct page *page)
{
    if (page->access == page->wanted)
        return true;
    if (!page_unbind(swap, page) ||
        (page->wanted != NO_ACCESS &&
         !swap->backend.bind(swap->pool.user, page_addr(swap, page), &page->frame->frame,
                             page->wanted == READ_WRITE)))
        return false;
    page->access = page->wanted;
    return true;
}

/* A page that the driver keeps refusing faults when it is used, and is tried again at each call. */
static void give_access_on(struct swap *swap, enum side side)
{
    FOR_EACH_PAGE (page, swap) {
        if (!page_is_on(page, side))
            continue;
        unsigned tries = 0;
        while (tries < MOST_TRIES && !give_access(swap, page))
            tries++;
        swap->unresumed |= tries == MOST_TRIES;
        swap->restricted_pages += page->access != READ_WRITE;
    }
}

void swap_resume(struct swap *swap)
{
    if (!swap->unresumed)
        return;
    swap->unresumed = false;
    swap->restricted_pages = 0;
    give_access_on(swap, ON_DEVICE);
    start_copies(swap);
    if (swap->unresumed) /* a copy was refused */
        give_access_on(swap, ON_DEVICE);
    give_access_on(swap, ON_HOST);
}
