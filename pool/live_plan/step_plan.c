/* A step is a cycle, but the planner needs a timeline. So this cuts the cycle where the fewest
 * bytes are live, and stacks the blocks that wrap around the cut at the bottom of the region. The
 * others go into holes, or to the planner. */
#include "pool/live_plan/step_plan.h"

#include <stdlib.h>

#include "base/array.h"
#include "pool/arena/arena.h"
#include "pool/live_plan/holes.h"

enum {
    STEPS_SEEN = 3,   /* one to plan from, and two to see its blocks freed */
    DRIFT_SHARE = 64, /* of its peak; a loop that drifts by more is over layers, not steps */
    EFFORT = 10,      /* about a tenth of a second */
};

static struct period_item item_ago(const void *step_input, size_t age)
{
    const struct step_input *input = step_input;
    const struct past_alloc *alloc = &input->history[input->history_count - 1 - age];
    return (struct period_item){alloc->bytes, alloc->live_kib * KIB};
}

struct builder {
    const struct step_input *input;
    const struct past_alloc *step;
    struct step_plan *plan;
    struct plan_block *storage; /* the blocks that wrap, their two parts, `blocks`, and the holes */
    struct plan_block *blocks;  /* by slot; time runs from the cut */
    struct holes holes;
    uint64_t peak_time;
};

/* 0 for a block that gets no address. */
static uint64_t lifetime_of(const struct builder *builder, size_t slot)
{
    const struct past_alloc *alloc = &builder->step[slot % builder->plan->period];
    return alloc->bytes > ARENA_SMALL_BYTES && alloc->lifetime <= 2 * builder->plan->period
               ? alloc->lifetime
               : 0;
}

static bool make_slots(struct builder *builder)
{
    struct step_plan *plan = builder->plan;
    plan->count = plan->period;
    for (size_t i = 0; i < plan->period; i++)
        if (lifetime_of(builder, i) > plan->period)
            plan->count = 2 * plan->period;
    plan->slots = calloc(plan->count, sizeof *plan->slots);
    builder->storage = calloc(4 * plan->count + MAX_HOLES, sizeof *builder->storage);
    if (!plan->slots || !builder->storage)
        return false;
    builder->blocks = builder->storage + 3 * plan->count;
    builder->holes.items = builder->blocks + plan->count;
    for (size_t i = 0; i < plan->count; i++)
        plan->slots[i].bytes = builder->step[i % plan->period].bytes;
    return true;
}

/* Chooses the cut, and times the blocks from it. False if the loop is no step, or calloc fails. */
static bool cut_cycle(struct builder *builder)
{
    struct step_plan *plan = builder->plan;
    size_t count = plan->count, cut = 0, peak = 0;
    uint64_t *freed = calloc(count, sizeof *freed), live = 0, least = UINT64_MAX, most = 0;
    for (size_t i = 0; freed && i < count; i++) {
        uint64_t lifetime = lifetime_of(builder, i);
        freed[(i + lifetime) % count] += lifetime ? plan->slots[i].bytes : 0;
        live += i + lifetime >= count ? plan->slots[i].bytes : 0;
    }
    for (size_t i = 0; freed && i < count; i++) {
        live -= freed[i];
        cut = live < least ? i : cut;
        least = min_u64(least, live);
        live += lifetime_of(builder, i) ? plan->slots[i].bytes : 0;
        peak = live > most ? i : peak;
        most = max_u64(most, live);
    }
    free(freed);
    plan->start = cut;
    builder->peak_time = (peak + count - cut) % count;
    for (size_t i = 0; i < count; i++) {
        uint64_t lower = (i + count - cut) % count, lifetime = lifetime_of(builder, i);
        builder->blocks[i] =
            (struct plan_block){lower, lower + lifetime, lifetime ? plan->slots[i].bytes : 0, 0};
    }
    uint64_t before = builder->step[plan->period].live_kib;
    uint64_t after = builder->step[2 * plan->period].live_kib;
    return most > DRIFT_SHARE * KIB * (max_u64(before, after) - min_u64(before, after));
}

static void add_hole(struct builder *builder, uint64_t addr, uint64_t end)
{
    holes_add(&builder->holes, (struct plan_block){0, builder->plan->count, end - addr, addr});
}

/* Blocks that outlive two steps keep their chunks mapped, so the rest of those chunks is free. */
static void find_holes(struct builder *builder)
{
    const struct step_input *input = builder->input;
    struct step_plan *plan = builder->plan;
    uint64_t used_to = 0, mapped_to = 0;
    for (size_t i = 0; i < input->existing_count; i++) {
        const struct existing_block *existing = &input->existing[i];
        if (existing->age <= 2 * plan->period)
            continue;
        if (existing->chunks.addr > mapped_to) {
            add_hole(builder, used_to, mapped_to);
            used_to = mapped_to = existing->chunks.addr;
        }
        add_hole(builder, used_to, existing->block.addr);
        plan->held_bytes += range_end(existing->chunks) - mapped_to;
        used_to = range_end(existing->block);
        mapped_to = range_end(existing->chunks);
    }
    add_hole(builder, used_to, mapped_to);
    plan->region.addr = max_u64(input->zone.addr, mapped_to);
}

static int longest_lived_first(const void *a, const void *b)
{
    const struct plan_block *left = a, *right = b;
    uint64_t left_lifetime = left->upper - left->lower,
             right_lifetime = right->upper - right->lower;
    if (left_lifetime != right_lifetime)
        return left_lifetime < right_lifetime ? 1 : -1;
    return SMALLER_FIRST(left->offset, right->offset);
}

/* Gives each block that wraps its address, and passes its two parts to the planner as fixed blocks.
 * Returns how many parts that makes; they end where `blocks` begins. */
static size_t stack_wrapping_blocks(struct builder *builder)
{
    struct step_plan *plan = builder->plan;
    size_t count = 0;
    struct plan_block *wrapping = builder->storage, *fixed = builder->blocks;
    for (size_t i = 0; i < plan->count; i++) {
        if (builder->blocks[i].upper > plan->count) {
            wrapping[count] = builder->blocks[i];
            wrapping[count++].offset = i;
            builder->blocks[i].size = 0;
        }
    }
    qsort(wrapping, count, sizeof *wrapping, longest_lived_first);
    uint64_t top = 0;
    for (const struct plan_block *block = wrapping; block < wrapping + count; block++) {
        plan->slots[block->offset].addr = plan->region.addr + top;
        plan->slots[block->offset].wraps = true;
        top += block->size;
        *--fixed = (struct plan_block){0, block->upper - plan->count, top, 0};
        *--fixed = (struct plan_block){block->lower, plan->count, top, 0};
    }
    return 2 * count;
}

static bool place_blocks(struct builder *builder, const atomic_bool *cancel)
{
    struct step_plan *plan = builder->plan;
    size_t fixed = stack_wrapping_blocks(builder);
    holes_fill(&builder->holes, builder->blocks, plan->count, builder->peak_time);
    for (size_t i = 0; i < plan->count; i++) {
        if (builder->blocks[i].offset) {
            plan->slots[i].addr = builder->blocks[i].offset;
            builder->blocks[i].size = 0;
        }
    }
    struct plan_settings settings = {DRIVER_ALIGNMENT, EFFORT, cancel, fixed};
    struct plan_totals totals;
    if (plan_place(builder->blocks - fixed, fixed + plan->count, &settings, &totals) != PLAN_OK)
        return false;
    for (size_t i = 0; i < plan->count; i++)
        if (builder->blocks[i].size)
            plan->slots[i].addr = plan->region.addr + builder->blocks[i].offset;
    plan->region.bytes = round_up(totals.total_bytes, DRIVER_PAGE_BYTES);
    plan->held_bytes += plan->region.bytes;
    return range_end(plan->region) <= range_end(builder->input->zone);
}

struct step_plan *step_plan_make(const struct step_input *input, const atomic_bool *cancel)
{
    struct period found = period_find(input, item_ago, input->history_count, STEPS_SEEN);
    size_t period = found.covered >= input->min_repeated ? found.length : 0;
    struct step_plan *plan = period ? malloc(sizeof *plan) : NULL;
    if (!plan)
        return NULL;
    *plan = (struct step_plan){.period = period, .taken_in_page = ADDR_MAP_OF(struct span *)};
    struct builder builder = {input, input->history + input->history_count - STEPS_SEEN * period,
                              .plan = plan};
    bool made = make_slots(&builder) && cut_cycle(&builder);
    if (made) {
        find_holes(&builder);
        made = place_blocks(&builder, cancel) &&
               period_index_init(&plan->index, input, item_ago, period, PLAN_MATCH_LENGTH);
    }
    free(builder.storage);
    if (!made)
        step_plan_destroy(plan);
    return made ? plan : NULL;
}

void step_plan_destroy(struct step_plan *plan)
{
    if (plan) {
        period_index_clear(&plan->index);
        addr_map_clear(&plan->taken_in_page);
        free(plan->slots);
    }
    free(plan);
}
