#include "pool/live_plan/slot.h"

enum { PAGES_SEARCHED = 64 };

/* The cached pointer may be stale, but spans are recycled and never freed. So if it points to a
 * live span of this zone, the search can start there. */
static inline bool can_start_at(struct arena *arena, const struct spans *zone,
                                const struct span *span)
{
    return span && span->kind == SPAN_LIVE && arena_zone_at(arena, span->block.addr) == zone;
}

/* A block of the plan's a little below `addr`, or else the zone's first span. */
static NOINLINE struct span *span_near(struct arena *arena, const struct step_plan *plan,
                                       uint64_t addr)
{
    struct spans *zone = arena_zone_at(arena, addr);
    for (uint64_t i = 0; i < PAGES_SEARCHED; i++) {
        uint64_t page = addr / DRIVER_PAGE_BYTES - i;
        struct span **span = addr_map_get(&plan->taken_in_page, page);
        if (span && can_start_at(arena, zone, *span) &&
            (*span)->block.addr / DRIVER_PAGE_BYTES == page)
            return *span;
    }
    return span_after(&zone->edge);
}

struct span *slot_find_span(struct arena *arena, const struct step_plan *plan,
                            const struct slot *slot)
{
    struct spans *zone = arena_zone_at(arena, slot->addr);
    struct span *span = slot->below ? *slot->below : NULL;
    if (!can_start_at(arena, zone, span))
        span = slot->below ? span_after(&zone->edge) : span_near(arena, plan, slot->addr);
    while (span->block.addr > slot->addr)
        span = span_before(span);
    while (range_end(span_range(span)) <= slot->addr)
        span = span_after(span);
    return span;
}

/* Next time, the block below will be the one from the same slot, or else the very same block. */
void slot_note_taken(struct step_plan *plan, struct slot *slot, struct span *taken, uint64_t serial)
{
    if (UNLIKELY(!slot->taken)) {
        struct span **last = addr_map_put(&plan->taken_in_page, slot->addr / DRIVER_PAGE_BYTES);
        if (last)
            *last = taken;
    }
    slot->taken = taken;
    struct span *below = span_before(taken);
    while (below->kind != SPAN_LIVE)
        below = span_before(below);
    size_t at = slot - plan->slots;
    uint64_t ago = serial - below->serial;
    if (below->block.bytes > 0 && ago < plan->count) {
        slot->below = &plan->slots[at >= ago ? at - ago : at + plan->count - ago].taken;
    } else {
        slot->fixed_below = below->block.bytes > 0 ? below : NULL; /* the edge has none */
        slot->below = &slot->fixed_below;
    }
}

struct span *slot_gap_or_span(struct arena *arena, const struct step_plan *plan,
                              const struct slot *slot)
{
    struct span *span = slot_find_span(arena, plan, slot), *gap = NULL;
    for (struct span *part = span;; part = span_after(part)) {
        if (part->kind == SPAN_LIVE)
            return NULL;
        gap = !gap && part->kind == SPAN_GAP ? part : gap;
        if (range_end(span_range(part)) >= slot->addr + slot->bytes)
            return gap ? gap : span;
    }
}
