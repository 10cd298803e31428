/* Pages that stay on the host and are used there. A kernel that streams through memory, as a fused
 * optimizer does, uses both directions of the link at once and needs no mapping, so it costs less
 * than a round trip. One that reads the same bytes often costs far more, and only a trial tells. */
#include "pool/swap/state.h"

enum { LEAST_EIGHTHS_LIVE = 6 };

/* What has to be away at the peak, less what can go and come back behind the step's work. */
static uint64_t unhidden_bytes(const struct swap *swap)
{
    uint64_t round_trips = swap->pattern.step_ns / (SIDES * swap_link(swap).copy_ns);
    uint64_t hidden_bytes = swap->foreground_only ? 0 : round_trips * swap->shape.page_bytes;
    return minus_or_zero(swap->pattern.peak_bytes, swap_room_bytes(swap) + hidden_bytes);
}

void in_place_give_up(struct swap *swap)
{
    FOR_EACH_PAGE (page, swap)
        page->in_place = false;
}

void in_place_choose(struct swap *swap)
{
    const struct pattern *pattern = &swap->pattern;
    swap->trial = (struct trial){0};
    FOR_EACH_PAGE (page, swap)
        page->in_place = zone_at(swap, page_addr(swap, page)) == ZONE_LARGE &&
                         page->live_bytes >= swap->shape.page_bytes / 8 * LEAST_EIGHTHS_LIVE;
    FOR_EACH_LINK (link, &swap->large_blocks) {
        const struct large_block *block = HOLDER_OF(link, struct large_block, in_swap);
        if (block->role < pattern->length || !pattern_has_one_user(pattern, block->role))
            FOR_PAGES_IN (page, swap, block->range)
                page->in_place = false;
    }
    uint64_t wanted_bytes = unhidden_bytes(swap);
    FOR_EACH_PAGE (page, swap) {
        page->in_place &= wanted_bytes > 0;
        wanted_bytes = minus_or_zero(wanted_bytes, page->in_place ? page->live_bytes : 0);
    }
}

bool in_place_use(struct swap *swap, struct page *page)
{
    const struct pattern *pattern = &swap->pattern;
    struct trial *trial = &swap->trial;
    if (!page->in_place || !page_is_on(page, ON_HOST) || pattern->phase != PHASE_FOLLOWING)
        return false;
    if (trial->end_op == 0)
        trial->end_op = pattern->op_count + pattern->length;
    trial->latest_op = pattern->op_count;
    if (pattern->op_count >= page->next_stream_op) {
        page->next_stream_op = pattern->op_count + pattern->length;
        swap->streamed_bytes += page->live_bytes;
        trial->bytes += page->live_bytes;
    }
    return true;
}

bool in_place_is_on_trial(const struct swap *swap)
{
    uint64_t op = swap->pattern.op_count;
    return swap->trial.latest_op == op && op < swap->trial.end_op;
}

void in_place_judge(struct swap *swap, uint64_t added_ns)
{
    struct trial *trial = &swap->trial;
    uint64_t pages = round_up(trial->bytes, swap->shape.page_bytes) / swap->shape.page_bytes;
    trial->added_ns += added_ns;
    if (trial->added_ns > pages * SIDES * swap_link(swap).copy_ns)
        in_place_give_up(swap);
}
