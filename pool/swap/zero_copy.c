/* Chooses the pages that hold what a step offloads anyway: long-lived blocks that *sleep* for
 * nearly all of it, as an optimizer's state does. New blocks avoid those pages, or they would keep
 * them resident.
 *
 * Some stay on the host and are accessed zero-copy. A kernel that streams through memory once, as a
 * fused optimizer does, uses both directions of the link and needs no remapping, so this costs less
 * than a prefetch and an eviction. One that rereads its data costs far more. Only timing tells them
 * apart, so the first step is a probe. */
#include "pool/swap/state.h"

enum { FRAGMENTED_SHARE = 32 }; /* of the peak: about what gaps and small blocks add to it */

/* The device's capacity, plus the blocks that the step never uses: they are evicted once. */
static uint64_t room_bytes(const struct swap *swap)
{
    uint64_t bytes = swap_capacity_bytes(swap);
    FOR_EACH_LINK (link, &swap->large_blocks) {
        const struct large_block *block = HOLDER_OF(link, struct large_block, in_swap);
        if (is_long_lived(block) && pattern_next_use(&swap->pattern, block->logical_id) == NEVER)
            bytes += block->range.bytes;
    }
    return bytes;
}

/* The pages that qualify must be resident at `use_slice`, unless they stay on the host. This is
 * what the link can't evict between then and a peak, or prefetch between a peak and then. */
static uint64_t unoverlapped_bytes(const struct swap *swap, unsigned use_slice)
{
    const struct pattern *pattern = &swap->pattern;
    uint64_t capacity_bytes = room_bytes(swap), bytes = 0;
    for (unsigned after = 0; after < PATTERN_SLICES; after++) {
        uint64_t ns = pattern->step_ns / PATTERN_SLICES * min_u64(after, PATTERN_SLICES - after);
        uint64_t pages = ns / swap_link(swap).copy_ns;
        uint64_t live_bytes = pattern->slice_peak_bytes[(use_slice + after) % PATTERN_SLICES];
        bytes = max_u64(
            bytes, minus_or_zero(live_bytes, capacity_bytes + pages * swap->config.page_bytes));
    }
    return bytes;
}

/* Zero-copy access costs a little more than one copy. Under UNSEEN_READ the device also idles while
 * each evicted page is mapped, so even a move that is barely overlapped costs more than that. Under
 * UNSEEN_FAULT only one that is late both ways does. Varying sizes make more moves late. */
static uint64_t zero_copy_target_bytes(const struct swap *swap, unsigned use_slice)
{
    bool varies = swap->pattern.varies;
    if (swap->on_demand_only)
        return UINT64_MAX;
    if (swap->pool.options.swap_unseen == UNSEEN_READ)
        return varies ? UINT64_MAX : 2 * unoverlapped_bytes(swap, use_slice);
    return unoverlapped_bytes(swap, use_slice) / (varies ? 1 : 2);
}

void zero_copy_reset(struct swap *swap)
{
    FOR_EACH_PAGE (page, swap) {
        page->sleeping_bytes = 0;
        page->zero_copy = false;
    }
}

/* Sets `sleeping_bytes`, and `zero_copy` if those blocks have one user each, for every page that
 * qualifies. Returns the slice in which most such bytes are used. */
static unsigned find_sleeping_pages(struct swap *swap)
{
    const struct pattern *pattern = &swap->pattern;
    uint64_t used_bytes[PATTERN_SLICES] = {0};
    unsigned busiest = 0;
    FOR_EACH_PAGE (page, swap) {
        page->sleeping_bytes = 0;
        page->zero_copy = true;
    }
    FOR_EACH_LINK (link, &swap->large_blocks) {
        const struct large_block *block = HOLDER_OF(link, struct large_block, in_swap);
        if (!is_long_lived(block))
            continue;
        bool has_one_user = pattern_has_one_user(pattern, block->logical_id);
        bool sleeps = has_one_user || wakes_once_a_step(swap, block);
        FOR_PAGES_IN (page, swap, block->range) {
            /* A block that doesn't sleep takes the sum past the page's size. */
            page->sleeping_bytes +=
                sleeps ? page_part(swap, page, block->range).bytes : 2 * swap->config.page_bytes;
            page->zero_copy &= has_one_user;
        }
        if (has_one_user) {
            uint32_t position = pattern->position + pattern_next_use(pattern, block->logical_id);
            unsigned slice = pattern->ops[position % pattern->length].slice;
            used_bytes[slice] += block->range.bytes;
            busiest = used_bytes[slice] > used_bytes[busiest] ? slice : busiest;
        }
    }
    FOR_EACH_PAGE (page, swap) {
        if (page->sleeping_bytes > swap->config.page_bytes)
            page->sleeping_bytes = 0;
        page->zero_copy &= page->sleeping_bytes > 0;
    }
    return busiest;
}

void zero_copy_choose(struct swap *swap)
{
    swap->probe = (struct zero_copy_probe){0};
    uint64_t peak_bytes = swap->pattern.peak_bytes;
    uint64_t excess_bytes =
        minus_or_zero(peak_bytes + peak_bytes / FRAGMENTED_SHARE, room_bytes(swap));
    uint64_t wanted_bytes = zero_copy_target_bytes(swap, find_sleeping_pages(swap));
    FOR_EACH_PAGE (page, swap) {
        page->zero_copy &= wanted_bytes > 0 && excess_bytes > 0;
        uint64_t bytes = page->zero_copy ? page->sleeping_bytes : 0;
        wanted_bytes = minus_or_zero(wanted_bytes, bytes);
        excess_bytes = minus_or_zero(excess_bytes, bytes);
    }
    FOR_EACH_PAGE (page, swap) {
        if (page->zero_copy)
            continue;
        if (excess_bytes == 0 || page->sleeping_bytes < swap->config.page_bytes / 2)
            page->sleeping_bytes = 0;
        excess_bytes = minus_or_zero(excess_bytes, page->sleeping_bytes);
    }
}

bool zero_copy_note_use(struct swap *swap, struct page *page)
{
    const struct pattern *pattern = &swap->pattern;
    struct zero_copy_probe *probe = &swap->probe;
    if (!page_is_zero_copy(page) || !page_is_on(page, ON_HOST) ||
        pattern->phase != PHASE_PREDICTING)
        return false;
    /* The next step may be shorter, and must not count as this one. */
    uint64_t end_op =
        pattern->op_count + pattern->length - (pattern->varies ? pattern->length / 4 : 0);
    if (probe->end_op == 0)
        probe->end_op = end_op;
    probe->latest_op = pattern->op_count;
    if (pattern->op_count >= page->counted_until_op) {
        page->counted_until_op = end_op;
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
        FOR_EACH_PAGE (page, swap)
            page->zero_copy = false;
}
