/* Tracks the large blocks: finds the block at an address, identifies it from step to step, and
 * derives from the pattern when each page is next used. */
#include <stdlib.h>
#include <string.h>

#include "pool/swap/state.h"

/* A kernel often builds a table of pointers for the next few, whose accesses we then can't see. So
 * a block stays writable for this many ops after a use. */
enum { GRACE_OPS = 8 };

static struct large_block **granule_from(const struct swap *swap, uint64_t addr)
{
    return &swap->granules[round_up(addr - swap->addresses.addr, SWAP_MIN_BYTES) / SWAP_MIN_BYTES];
}

static bool contains(const struct large_block *block, uint64_t addr)
{
    return block && addr - block->range.addr < block->range.bytes;
}

/* A block is a granule or longer, so it covers a granule boundary next to any address in it. */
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

static void number_old_blocks(struct swap *swap)
{
    swap->old_blocks = 0;
    FOR_EACH_LINK (link, &swap->large_blocks)
        HOLDER_OF(link, struct large_block, in_swap)->logical_id =
            FIRST_LONG_LIVED_ID + swap->old_blocks++;
}

/* The old blocks that the profiled step freed correspond to those that it leaves to the next one,
 * in order of allocation. */
static void match_carried_blocks(struct swap *swap)
{
    uint32_t *renamed = calloc(swap->old_blocks + 1, sizeof *renamed), old = 0;
    if (renamed) {
        memset(renamed, 0xff, swap->old_blocks * sizeof *renamed); /* NO_LOGICAL_ID */
        FOR_EACH_LINK (link, &swap->large_blocks) {
            uint32_t logical_id = HOLDER_OF(link, struct large_block, in_swap)->logical_id;
            if (logical_id >= FIRST_LONG_LIVED_ID)
                renamed[logical_id - FIRST_LONG_LIVED_ID] = logical_id;
        }
        FOR_EACH_LINK (link, &swap->large_blocks) {
            uint32_t logical_id = HOLDER_OF(link, struct large_block, in_swap)->logical_id;
            while (old < swap->old_blocks && renamed[old] != NO_LOGICAL_ID)
                old++;
            if (logical_id < FIRST_LONG_LIVED_ID && old < swap->old_blocks)
                renamed[old] = logical_id;
        }
        for (; old < swap->old_blocks; old++)
            renamed[old] = min_u64(renamed[old], FIRST_LONG_LIVED_ID + old);
    }
    pattern_index_uses(&swap->pattern, renamed);
    free(renamed);
}

/* One such use would have a block fetched in the middle of every step. */
static void drop_stale_uses(struct swap *swap)
{
    FOR_EACH_LINK (link, &swap->large_blocks) {
        const struct large_block *block = HOLDER_OF(link, struct large_block, in_swap);
        if (wakes_once_a_step(swap, block))
            pattern_drop_stale_uses(&swap->pattern, block->logical_id);
    }
}

void swap_advance(struct swap *swap, const struct submission *op)
{
    struct pattern *pattern = &swap->pattern;
    if (swap->pool.options.swap != SWAP_AUTO)
        return;
    bool was_profiling = pattern->phase == PHASE_PROFILING;
    bool begins = pattern_advance(
        pattern, (struct past_op){op->signature, swap->live_bytes[ZONE_LARGE], op->host_ns});
    uint32_t long_lived_id = NO_LOGICAL_ID;
    for (size_t i = 0; i < op->count; i++) {
        struct large_block *block = large_block_at(swap, op->addrs[i]);
        begins |= block && anchor_note_use(swap, block);
        if (block && is_long_lived(block))
            long_lived_id = min_u64(long_lived_id, block->logical_id);
    }
    if (begins) {
        number_old_blocks(swap);
        swap->fragmented_bytes = 0;
        zero_copy_reset(swap);
    } else if (was_profiling && pattern->phase == PHASE_PREDICTING) {
        match_carried_blocks(swap);
        drop_stale_uses(swap);
        zero_copy_choose(swap);
    } else if (long_lived_id != NO_LOGICAL_ID) {
        pattern_align_to_use(pattern, long_lived_id);
    }
}

void large_block_add(struct swap *swap, struct large_block *block, struct range range)
{
    swap_advance(swap, &(struct submission){.signature = SWAP_SIGNATURE_ALLOC});
    const struct pattern *pattern = &swap->pattern;
    *block = (struct large_block){
        .range = range,
        .alloc_op = pattern->op_count,
        .used_op = pattern->op_count,
        .woke_op = pattern->op_count,
        .logical_id = pattern->phase == PHASE_SEARCHING ? NO_LOGICAL_ID : pattern->position,
    };
    list_insert(&swap->large_blocks, &block->in_swap);
    set_granules(swap, range, block);
}

void large_block_remove(struct swap *swap, uint64_t addr)
{
    struct large_block *block = large_block_at(swap, addr);
    set_granules(swap, block->range, NULL);
    list_remove(&block->in_swap);
    uint32_t logical_id = block->logical_id;
    if (block == swap->anchor.block) {
        swap->anchor.block = NULL;
        pattern_drop_anchor(&swap->pattern);
    }
    free(block);
    swap_advance(swap, &(struct submission){.signature = SWAP_SIGNATURE_FREE});
    /* A free counts as a use, or the block would seem idle until the next step. */
    if (swap->pattern.phase == PHASE_PROFILING && swap->pattern.position > 0)
        pattern_note_use(&swap->pattern, logical_id);
}

static void add_to_usage(struct swap *swap, const struct large_block *block, uint64_t completed_op)
{
    const struct pattern *pattern = &swap->pattern;
    uint32_t next_use =
        pattern->phase == PHASE_PREDICTING ? pattern_next_use(pattern, block->logical_id) : NEVER;
    uint64_t idle_ops = next_use != NEVER ? next_use : pattern->op_count - block->used_op;
    FOR_PAGES_IN (page, swap, block->range) {
        struct page_usage *usage = &page->usage;
        struct range part = page_part(swap, page, block->range);
        if (!page_is_zero_copy(page)) {
            usage->idle_ops = min_u64(usage->idle_ops, idle_ops);
            usage->next_use = min_u64(usage->next_use, next_use);
        }
        usage->start = min_u64(usage->start, part.addr);
        usage->end = max_u64(usage->end, range_end(part));
        usage->recently_used |= block->used_op + GRACE_OPS >= completed_op;
        usage->dormant &= next_use == NEVER && idle_ops > pattern->length && !block->escapes;
        usage->keep_resident |= (block->escapes & ESCAPED_TO_GRAPH) != 0;
        usage->predicted &=
            next_use != NEVER && block->used_op != block->alloc_op && !block->escapes;
    }
}

void swap_update_usage(struct swap *swap, struct work_point completed)
{
    FOR_EACH_PAGE (page, swap) {
        uint64_t addr = page_addr(swap, page);
        page->usage = zone_at(swap, addr) == ZONE_SMALL
                          ? (struct page_usage){.start = addr,
                                                .end = addr + swap->config.page_bytes,
                                                .keep_resident = true,
                                                .recently_used = true}
                          : (struct page_usage){.idle_ops = UINT64_MAX,
                                                .next_use = NEVER,
                                                .start = UINT64_MAX,
                                                .predicted = true,
                                                .dormant = true};
        page->usage.recently_used |= page->epoch > completed.epoch;
    }
    FOR_EACH_LINK (link, &swap->large_blocks)
        add_to_usage(swap, HOLDER_OF(link, struct large_block, in_swap), completed.op_count);
}

void swap_note_escape(struct pool *pool, uint64_t addr, enum escape escape)
{
    struct large_block *block = large_block_at((struct swap *)pool, addr);
    if (block)
        block->escapes |= escape;
}

uint64_t swap_block_at(const struct pool *pool, uint64_t addr)
{
    const struct large_block *block = large_block_at((const struct swap *)pool, addr);
    return block ? block->range.addr : 0;
}
