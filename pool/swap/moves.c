/* Carries out moves: protect, copy, remap. A page isn't writable from before its copy starts until
 * it has its new frame, so the two frames never differ.
 *
 * cuMemMap is slow for host memory, and any mapping waits for copies to the host. So access is
 * removed at once, but granted only in swap_commit: to device pages before those copies start, and
 * to host pages between pieces of them. */
#include "pool/swap/state.h"

enum { MAX_TRIES = 8 };
#define PIECE_ALIGNMENT (512 * KIB)

/* For a page that is moving in the background, or was evicted that way. */
static enum access background_access(const struct swap *swap)
{
    return swap->pool.options.swap_unseen == UNSEEN_READ ? READ_ONLY : NO_ACCESS;
}

bool move_begin(struct swap *swap, struct page *page, bool background)
{
    struct frame *target = frame_take(swap, page_is_on(page, ON_HOST) ? ON_DEVICE : ON_HOST);
    if (!target)
        return false;
    /* Even on demand: work that bypasses our hooks must fault, not lose a write. */
    if (page->access == READ_WRITE && !page_unmap(swap, page)) {
        frame_put_spare(swap, target);
        return false;
    }
    const struct page_usage *usage = &page->usage;
    uint64_t addr = page_addr(swap, page);
    page->move = (struct move){addr,   usage->start - addr, usage->end - usage->start, page->frame,
                               target, background};
    page->target = target;
    page->wanted = background ? background_access(swap) : NO_ACCESS;
    page->unsubmitted_bytes = page->move.bytes;
    page->cancelled = page->copy_recorded = false;
    swap->moving_pages[target->location]++;
    swap->needs_commit = true;
    return true;
}

void page_make_writable(struct swap *swap, struct page *page)
{
    swap->needs_commit |= page->wanted != READ_WRITE;
    page->wanted = READ_WRITE;
    page->cancelled = true;
    page->unsubmitted_bytes = 0;
}

void moves_submit(struct swap *swap, enum location to, uint64_t bytes)
{
    FOR_EACH_PAGE (page, swap) {
        if (page->unsubmitted_bytes == 0 || bytes == 0 || page_is_on(page, to))
            continue;
        struct move piece = page->move;
        piece.offset += piece.bytes - page->unsubmitted_bytes;
        piece.bytes = min_u64(page->unsubmitted_bytes, bytes);
        page->unsubmitted_bytes -= piece.bytes;
        bytes -= piece.bytes;
        if (!swap->backend.copy(swap->pool.user, &piece))
            page_make_writable(swap, page);
    }
}

static void end_move(struct swap *swap, struct page *page)
{
    struct frame *spare = page->target;
    swap->moving_pages[spare->location]--;
    if (!page->cancelled && page_unmap(swap, page)) {
        spare = page->frame;
        page_set_frame(swap, page, page->target);
        swap->backend.moved(swap->pool.user, &page->move);
    }
    bool evicted_in_background = page->move.background && !page->cancelled &&
                                 page_is_on(page, ON_HOST) && !page_is_zero_copy(page);
    page->wanted = evicted_in_background ? background_access(swap) : READ_WRITE;
    page->target = NULL;
    frame_put_spare(swap, spare);
}

bool swap_record_event(struct swap *swap)
{
    moves_submit(swap, ON_DEVICE, UINT64_MAX);
    moves_submit(swap, ON_HOST, UINT64_MAX);
    swap->batch_end_recorded = false;
    if (!swap->backend.record_event(swap->pool.user))
        return false;
    swap->recorded = swap_current_point(swap);
    FOR_EACH_PAGE (page, swap)
        page->copy_recorded = true;
    return true;
}

bool swap_wait_event(struct swap *swap)
{
    swap->batch_end_recorded = false;
    if (!swap->backend.wait_event(swap->pool.user))
        return false;
    swap->wait_ended_ns = swap_now_ns(swap);
    swap->completed = swap->recorded;
    swap->pool.ordered_epoch = max_u64(swap->pool.ordered_epoch, swap->completed.epoch);
    FOR_EACH_PAGE (page, swap) {
        if (page->target && page->copy_recorded)
            end_move(swap, page);
        page_release_if_empty(swap, page, ON_HOST);
    }
    swap->needs_commit = true;
    return true;
}

bool swap_drain(struct swap *swap)
{
    return swap_record_event(swap) && swap_wait_event(swap);
}

static bool apply_access(struct swap *swap, struct page *page)
{
    if (page->access == page->wanted)
        return true;
    if (!page_unmap(swap, page) ||
        (page->wanted != NO_ACCESS && !swap->backend.map(swap->pool.user, page_addr(swap, page),
                                                         page->frame, page->wanted == READ_WRITE)))
        return false;
    page->access = page->wanted;
    return true;
}

/* What the link copies while one host page is mapped, so that neither waits for the other. */
static uint64_t piece_bytes(const struct swap *swap)
{
    struct swap_link link = swap_link(swap);
    return round_up(swap->config.page_bytes * min_u64(link.host_map_ns, link.copy_ns) /
                        link.copy_ns,
                    PIECE_ALIGNMENT);
}

void swap_commit(struct swap *swap)
{
    if (!swap->needs_commit)
        return;
    moves_submit(swap, ON_DEVICE, UINT64_MAX);
    FOR_EACH_PAGE (page, swap)
        if (page_is_on(page, ON_DEVICE))
            apply_access(swap, page);
    FOR_EACH_PAGE (page, swap) {
        if (page_is_on(page, ON_HOST) && page->access != page->wanted) {
            moves_submit(swap, ON_HOST, piece_bytes(swap));
            apply_access(swap, page);
        }
    }
    moves_submit(swap, ON_HOST, UINT64_MAX);

    swap->needs_commit = false;
    swap->restricted_pages = 0;
    FOR_EACH_PAGE (page, swap) {
        /* If the driver keeps refusing, accesses fault, and each later call tries again. */
        unsigned tries = 0;
        while (page->frame && tries < MAX_TRIES && !apply_access(swap, page))
            tries++;
        swap->needs_commit |= tries == MAX_TRIES;
        swap->restricted_pages += page->frame && page->access != READ_WRITE;
    }
}
