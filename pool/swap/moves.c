/* The steps of a move. A page can't be written from before its copy starts until it has its new
 * frame, so the two frames never differ.
 *
 * Mapping host memory is slow, and any mapping has to wait while a copy to the host runs. So access
 * is taken away at once but given only at the end of the call: on the device before those copies
 * start, and on the host between pieces of them. */
#include "pool/swap/state.h"

enum { MOST_TRIES = 8 };
#define PIECE_ALIGNMENT (512 * KIB)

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
    page->unsent_bytes = page->move.bytes;
    page->cancelled = page->marked = false;
    swap->moving_pages[target->frame.side]++;
    swap->unresumed = true;
    return true;
}

void page_open(struct swap *swap, struct page *page)
{
    swap->unresumed |= page->wanted != READ_WRITE;
    page->wanted = READ_WRITE;
    page->cancelled = true;
    page->unsent_bytes = 0;
}

void moves_send(struct swap *swap, enum side to, uint64_t bytes)
{
    FOR_EACH_PAGE (page, swap) {
        if (page->unsent_bytes == 0 || bytes == 0 || page_is_on(page, to))
            continue;
        struct move piece = page->move;
        piece.offset += piece.bytes - page->unsent_bytes;
        piece.bytes = min_u64(page->unsent_bytes, bytes);
        page->unsent_bytes -= piece.bytes;
        bytes -= piece.bytes;
        if (!swap->backend.copy(swap->pool.user, &piece))
            page_open(swap, page);
    }
}

static void end_move(struct swap *swap, struct page *page)
{
    struct owned_frame *spare = page->target;
    swap->moving_pages[spare->frame.side]--;
    if (!page->cancelled && page_unbind(swap, page)) {
        spare = page->frame;
        page_set_frame(swap, page, page->target);
        swap->backend.moved(swap->pool.user, &page->move);
    }
    bool scheduled_away =
        page->move.background && !page->cancelled && page_is_on(page, ON_HOST) && !page->in_place;
    page->wanted = scheduled_away ? scheduled_access(swap) : READ_WRITE;
    page->target = NULL;
    frame_put_spare(swap, spare);
}

bool swap_mark(struct swap *swap)
{
    moves_send(swap, ON_DEVICE, UINT64_MAX);
    moves_send(swap, ON_HOST, UINT64_MAX);
    swap->exchange_marked = false;
    if (!swap->backend.mark(swap->pool.user))
        return false;
    swap->latest_mark = swap_here(swap);
    FOR_EACH_PAGE (page, swap)
        page->marked = true;
    return true;
}

bool swap_await(struct swap *swap)
{
    swap->exchange_marked = false;
    if (!swap->backend.await(swap->pool.user))
        return false;
    swap->awaited_ns = swap_now_ns(swap);
    swap->passed_mark = swap->latest_mark;
    swap->pool.ordered_epoch = max_u64(swap->pool.ordered_epoch, swap->passed_mark.epoch);
    FOR_EACH_PAGE (page, swap) {
        if (page->target && page->marked)
            end_move(swap, page);
        page_release_if_empty(swap, page, ON_HOST);
    }
    swap->unresumed = true;
    return true;
}

bool swap_settle(struct swap *swap)
{
    return swap_mark(swap) && swap_await(swap);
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
static void insist_on_access(struct swap *swap, struct page *page)
{
    unsigned tries = 0;
    while (tries < MOST_TRIES && !give_access(swap, page))
        tries++;
    swap->unresumed |= tries == MOST_TRIES;
}

/* As much as is copied while a page is mapped on the host, so that neither waits for the other. */
static uint64_t piece_bytes(const struct swap *swap)
{
    struct swap_link link = swap_link(swap);
    return round_up(swap->shape.page_bytes * min_u64(link.host_bind_ns, link.copy_ns) /
                        link.copy_ns,
                    PIECE_ALIGNMENT);
}

void swap_resume(struct swap *swap)
{
    if (!swap->unresumed)
        return;
    moves_send(swap, ON_DEVICE, UINT64_MAX);
    FOR_EACH_PAGE (page, swap)
        if (page_is_on(page, ON_DEVICE))
            give_access(swap, page);
    FOR_EACH_PAGE (page, swap) {
        if (page_is_on(page, ON_HOST) && page->access != page->wanted) {
            moves_send(swap, ON_HOST, piece_bytes(swap));
            give_access(swap, page);
        }
    }
    moves_send(swap, ON_HOST, UINT64_MAX);

    swap->unresumed = false;
    swap->restricted_pages = 0;
    FOR_EACH_PAGE (page, swap) {
        if (page->frame) {
            insist_on_access(swap, page);
            swap->restricted_pages += page->access != READ_WRITE;
        }
    }
}
