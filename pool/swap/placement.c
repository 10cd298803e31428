/* Chooses a block's address: best fit, preferring pages that are resident. A page without a frame
 * costs a cuMemMap, and one on the host far more. Pages of sleeping blocks, and decoys, come
 * last. */
#include "pool/swap/state.h"

enum { SPANS_SEARCHED_PER_CLASS = 16 };

#define UNUSABLE UINT64_MAX

struct spot_search {
    const struct swap *swap;
    uint64_t bytes;
    bool on_host;
    struct spot best;
    uint64_t cost, leftover_bytes; /* of the best */
};

static uint64_t page_cost(const struct spot_search *search, const struct page *page)
{
    enum { HOST_PAGE = 1, NEW_FRAME = 2, SLEEPING = 8, DECOY = 16 };
    if (page->target)
        return UNUSABLE;
    if (page_is_on(page, ON_HOST))
        return search->on_host ? HOST_PAGE : UNUSABLE;
    if (page_is_decoy(search->swap, page))
        return DECOY;
    if (page->sleeping_bytes > 0)
        return SLEEPING;
    return page->frame ? 0 : NEW_FRAME;
}

static uint64_t range_cost(const struct spot_search *search, struct range range)
{
    uint64_t cost = 0;
    FOR_PAGES_IN (page, search->swap, range) {
        if (page_cost(search, page) == UNUSABLE || (cost += page_cost(search, page)) > search->cost)
            return UNUSABLE;
    }
    return cost;
}

/* The contiguous resident bytes of the span from `addr` on. */
static uint64_t run_bytes(const struct spot_search *search, const struct span *span, uint64_t addr)
{
    uint64_t at = addr, end = range_end(span_range(span));
    while (at < end && page_cost(search, page_at(search->swap, at)) == 0)
        at = round_up(at + 1, search->swap->config.page_bytes);
    return min_u64(at, end) - addr;
}

static void consider(struct spot_search *search, struct span *span, uint64_t addr)
{
    struct range range = {addr, search->bytes};
    uint64_t cost = range_cost(search, range);
    if (cost == UNUSABLE)
        return;
    uint64_t leftover = cost == 0 ? run_bytes(search, span, range_end(range)) : 0;
    bool tie = cost == search->cost && leftover == search->leftover_bytes;
    if (tie ? addr < search->best.range.addr
            : cost < search->cost || leftover < search->leftover_bytes) {
        search->best = (struct spot){span, range};
        search->cost = cost;
        search->leftover_bytes = leftover;
    }
}

/* A block starts where the span does, or where pages get cheaper. */
static void search_span(struct spot_search *search, struct span *span, uint64_t top)
{
    const struct swap *swap = search->swap;
    /* Nothing is cheaper above the top, except just past a decoy. */
    uint64_t last =
        min_u64(range_end(span_range(span)) - search->bytes, top + search->bytes + DECOY_BYTES);
    consider(search, span, span->block.addr);
    for (uint64_t addr = round_up(span->block.addr + 1, swap->config.page_bytes); addr <= last;
         addr += swap->config.page_bytes) {
        const struct page *page = page_at(swap, addr);
        if (page_cost(search, page) < page_cost(search, page - 1))
            consider(search, span, addr);
    }
}

struct spot swap_place(const struct swap *swap, enum swap_zone zone, uint64_t bytes, bool on_host)
{
    const struct spans *spans = &swap->zones[zone];
    struct spot_search search = {swap, bytes, on_host, .cost = UNUSABLE};
    for (unsigned i = span_class_of(bytes); (i = spans_next_class(spans, i)) < SPAN_CLASSES; i++) {
        unsigned searched = 0;
        FOR_EACH_LINK (link, &spans->classes[i]) {
            struct span *span = HOLDER_OF(link, struct span, in_list);
            if (span->block.bytes >= bytes)
                search_span(&search, span, swap->zone_tops[zone]);
            if (++searched == SPANS_SEARCHED_PER_CLASS)
                break;
        }
        /* Later spans are larger, so they can fit better only if they have evicted pages. */
        if (search.cost == 0 && (zone == ZONE_SMALL || swap->frame_count[ON_HOST] == 0))
            break;
    }
    return search.best;
}
