/* Chooses pages that stay on the host and are accessed zero-copy. A kernel that streams through
 * memory once, as a fused optimizer does, uses both directions of the link and needs no remapping,
 * so this costs less than a prefetch and an eviction. One that rereads its data costs far more.
 * Only timing tells them apart, so the first step is a probe. */
#include "pool/swap/state.h"

enum { MIN_EIGHTHS_LIVE = 6 };

/* What must be offloaded at the peak, less what the link can evict and prefetch within a step. */
static uint64_t unoverlapped_bytes(const struct swap *swap)
{
    uint64_t round_trips = swap->pattern.step_ns / (LOCATIONS * swap_link(swap).copy_ns);
    uint64_t overlapped_bytes = swap->on_demand_only ? 0 : round_trips * swap->config.page_bytes;
    return minus_or_zero(swap->pattern.peak_bytes, swap_capacity_bytes(swap) + overlapped_bytes);
}

void zero_copy_stop(struct swap *swap)
{
    FOR_EACH_PAGE (page, swap)
        page->zero_copy = false;
}

void zero_copy_choose(struct swap *swap)
{
    const struct pattern *pattern = &swap->pattern;
    swap->probe = (struct zero_copy_probe){0};
    FOR_EACH_PAGE (page, swap)
        page->zero_copy = zone_at(swap, page_addr(swap, page)) == ZONE_LARGE &&
                          page->live_bytes >= swap->config.page_bytes / 8 * MIN_EIGHTHS_LIVE;
    FOR_EACH_LINK (link, &swap->large_blocks) {
        const struct large_block *block = HOLDER_OF(link, struct large_block, in_swap);
        if (block->logical_id < pattern->length ||
            !pattern_has_one_user(pattern, block->logical_id))
            FOR_PAGES_IN (page, swap, block->range)
                page->zero_copy = false;
    }
    uint64_t wanted_bytes = unoverlapped_bytes(swap);
    FOR_EACH_PAGE (page, swap) {
        page->zero_copy &= wanted_bytes > 0;
        wanted_bytes = minus_or_zero(wanted_bytes, page->zero_copy ? page->live_bytes : 0);
    }
}

bool zero_copy_note_use(struct swap *swap, struct page *page)
{
    const struct pattern *pattern = &swap->pattern;
    struct zero_copy_probe *probe = &swap->probe;
    if (!page->zero_copy || !page_is_on(page, ON_HOST) || pattern->phase != PHASE_PREDICTING)
        return false;
    if (probe->end_op == 0)
        probe->end_op = pattern->op_count + pattern->length;
    probe->latest_op = pattern->op_count;
    if (pattern->op_count >= page->counted_until_op) {
        page->counted_until_op = pattern->op_count + pattern->length;
        swap->zero_copy_bytes += page->live_bytes;
        probe->bytes += page->live_bytes;
    }
    return true;
}

bool zero_copy_is_probing(const struct swap *swap)
{
    uint64_t op = swap->pattern.op_count;
    return swap->probe.latest_op == op && op < swap->probe.end_op;
}

void zero_copy_note_slowdown(struct swap *swap, uint64_t added_ns)
{
    struct zero_copy_probe *probe = &swap->probe;
    uint64_t pages = round_up(probe->bytes, swap->config.page_bytes) / swap->config.page_bytes;
    probe->added_ns += added_ns;
    if (probe->added_ns > pages * LOCATIONS * swap_link(swap).copy_ns)
        zero_copy_stop(swap);
}
