/* The large blocks: which one an address is in, its role in the step, and what that means for its
 * pages. */
#include <stdlib.h>

#include "pool/swap/state.h"

/* A kernel often makes a table of addresses for the next ones, so a block stays this long. */
enum { GRACE_OPS = 8 };

enum { SIGNATURE_ALLOC = 1, SIGNATURE_FREE };

static struct large_block **granule_from(const struct swap *swap, uint64_t addr)
{
    return &swap->granules[round_up(addr - swap->addresses.addr, SWAP_MIN_BYTES) / SWAP_MIN_BYTES];
}

static bool contains(const struct large_block *block, uint64_t addr)
{
    return block && addr - block->range.addr < block->range.bytes;
}

/* Each block covers the granule before or the one after any of its addresses. */
struct large_block *large_block_at(const struct swap *swap, uint64_t addr)
{
    if (addr - swap->addresses.addr >= swap->addresses.bytes)
        return NULL;
    struct large_block **after = granule_from(swap, addr + 1);
    return contains(after[-1], addr) ? after[-1] : contains(*after, addr) ? *after : NULL;
}

static void set_granules(struct swap *swap, struct range range, struct large_block *block)
{
    struct large_block **end = granule_from(swap, range_end(range));
    for (struct large_block **granule = granule_from(swap, range.addr); granule < end; granule++)
        *granule = block;
}

static void cast_roles(struct swap *swap)
{
    const struct pattern *pattern = &swap->pattern;
    uint32_t next_lasting = pattern->length;
    FOR_EACH_LINK (link, &swap->large_blocks) {
        struct large_block *block = HOLDER_OF(link, struct large_block, in_swap);
        uint64_t age = pattern->op_count - block->born_op;
        block->role = age <= pattern->length ? pattern->length - age : next_lasting++;
    }
}

void swap_advance(struct swap *swap, uint64_t signature, uint64_t host_ns)
{
    struct pattern *pattern = &swap->pattern;
    if (swap->pool.options.swap != SWAP_AUTO)
        return;
    bool was_recording = pattern->phase == PHASE_RECORDING;
    if (pattern_advance(pattern,
                        (struct past_op){signature, swap->live_bytes[ZONE_LARGE], host_ns})) {
        cast_roles(swap);
        swap->waste_bytes = 0;
        in_place_give_up(swap);
    } else if (was_recording && pattern->phase == PHASE_FOLLOWING) {
        in_place_choose(swap);
    }
}

void large_block_add(struct swap *swap, struct large_block *block, struct range range)
{
    swap_advance(swap, SIGNATURE_ALLOC, 0);
    const struct pattern *pattern = &swap->pattern;
    *block = (struct large_block){
        .range = range,
        .born_op = pattern->op_count,
        .used_op = pattern->op_count,
        .role = pattern->phase == PHASE_SEARCHING ? NO_ROLE : pattern->position,
    };
    list_insert(&swap->large_blocks, &block->in_swap);
    set_granules(swap, range, block);
}

void large_block_remove(struct swap *swap, uint64_t addr)
{
    struct large_block *block = large_block_at(swap, addr);
    set_granules(swap, block->range, NULL);
    list_remove(&block->in_swap);
    uint32_t role = block->role;
    free(block);
    swap_advance(swap, SIGNATURE_FREE, 0);
    /* Or the block would seem idle from its last seen use until the next step. */
    if (swap->pattern.phase == PHASE_RECORDING && swap->pattern.position > 0)
        pattern_note_use(&swap->pattern, role);
}

static void add_to_outlooks(struct swap *swap, const struct large_block *block, uint64_t ended_op)
{
    const struct pattern *pattern = &swap->pattern;
    uint32_t distance =
        pattern->phase == PHASE_FOLLOWING ? pattern_distance(pattern, block->role) : NEVER;
    uint64_t idle_ops = distance != NEVER ? distance : pattern->op_count - block->used_op;
    FOR_PAGES_IN (page, swap, block->range) {
        struct outlook *outlook = &page->outlook;
        struct range part = page_part(swap, page, block->range);
        if (!page->in_place) {
            outlook->idle_ops = min_u64(outlook->idle_ops, idle_ops);
            outlook->distance = min_u64(outlook->distance, distance);
        }
        outlook->start = min_u64(outlook->start, part.addr);
        outlook->end = max_u64(outlook->end, range_end(part));
        outlook->lately_used |= block->used_op + GRACE_OPS >= ended_op;
        outlook->pinned |= (block->exposures & EXPOSED_IN_GRAPH) != 0;
        outlook->foreseen &=
            distance != NEVER && block->used_op != block->born_op && !block->exposures;
    }
}

void swap_survey(struct swap *swap, struct mark ended)
{
    FOR_EACH_PAGE (page, swap) {
        uint64_t addr = page_addr(swap, page);
        page->outlook =
            zone_at(swap, addr) == ZONE_SMALL
                ? (struct outlook){0, 0, addr, addr + swap->shape.page_bytes, true, false, true}
                : (struct outlook){UINT64_MAX, NEVER, UINT64_MAX, 0, false, true, false};
        page->outlook.lately_used |= page->epoch > ended.epoch;
    }
    FOR_EACH_LINK (link, &swap->large_blocks)
        add_to_outlooks(swap, HOLDER_OF(link, struct large_block, in_swap), ended.op_count);
}

void swap_expose(struct pool *pool, uint64_t addr, enum exposure exposure)
{
    struct large_block *block = large_block_at((struct swap *)pool, addr);
    if (block)
        block->exposures |= exposure;
}

uint64_t swap_block_at(const struct pool *pool, uint64_t addr)
{
    const struct large_block *block = large_block_at((const struct swap *)pool, addr);
    return block ? block->range.addr : 0;
}
