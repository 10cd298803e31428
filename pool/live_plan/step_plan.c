/* Finds the exact period, cuts the cycle where the fewest bytes are live, and stacks the blocks
 * that cross the cut. The others go into holes, or to the planner. */
#include "pool/live_plan/step_plan.h"

#include <stdlib.h>

#include "pool/arena/arena.h"
#include "pool/live_plan/holes.h"

enum {
    STEPS_SEEN = 3,   /* one to copy, and two to see its blocks die */
    DRIFT_SHARE = 64, /* of its peak; a loop that drifts by more is over layers, not steps */
    EFFORT = 10,      /* about a tenth of a second */
};

static struct period_item item_at(const void *allocs, size_t index)
{
    const struct past_alloc *alloc = (const struct past_alloc *)allocs + index;
    return (struct period_item){alloc->bytes, alloc->live_kib * KIB};
}

static struct period_item item_ago(const void *step_input, size_t age)
{
    const struct step_input *input = step_input;
    return item_at(input->history, input->history_count - 1 - age);
}

struct work {
    const struct step_input *input;
    const struct past_alloc *step;
    struct step_plan *plan;
    struct plan_block *room;   /* for the blocks that wrap, their two parts, and then `blocks` */
    struct plan_block *blocks; /* by slot; time runs from the cut */
    struct holes holes;
    uint64_t peak_time;
};

/* 0 for a block that gets no address. */
static uint64_t life_of(const struct work *work, size_t slot)
{
    const struct past_alloc *alloc = &work->step[slot % work->plan->period];
    return alloc->bytes > ARENA_SMALL_BYTES && alloc->life <= 2 * work->plan->period ? alloc->life
                                                                                     : 0;
}

static bool make_slots(struct work *work)
{
    struct step_plan *plan = work->plan;
    plan->count = plan->period;
    for (size_t i = 0; i < plan->period; i++)
        if (life_of(work, i) > plan->period)
            plan->count = 2 * plan->period;
    plan->slots = calloc(plan->count, sizeof *plan->slots);
    work->room = calloc(4 * plan->count, sizeof *work->room);
    work->blocks = work->room ? work->room + 3 * plan->count : NULL;
    for (size_t i = 0; plan->slots && i < plan->count; i++)
        plan->slots[i].bytes = work->step[i % plan->period].bytes;
    return plan->slots && work->blocks;
}

/* How much more, or less, is live after a step than before it. */
static uint64_t drift_bytes(const struct work *work)
{
    uint32_t before = work->step[work->plan->period].live_kib;
    uint32_t after = work->step[2 * work->plan->period].live_kib;
    return min_u64((uint32_t)(after - before), (uint32_t)(before - after)) * KIB;
}

/* Gives each block its times. False if this is no step, or the host is out of memory. */
static bool cut_cycle(struct work *work)
{
    struct step_plan *plan = work->plan;
    size_t count = plan->count, cut = 0, peak = 0;
    uint64_t *freed = calloc(count, sizeof *freed), live = 0, least = UINT64_MAX, most = 0;
    for (size_t i = 0; freed && i < count; i++) {
        uint64_t life = life_of(work, i);
        freed[(i + life) % count] += life ? plan->slots[i].bytes : 0;
        live += i + life >= count ? plan->slots[i].bytes : 0;
    }
    for (size_t i = 0; freed && i < count; i++) {
        live -= freed[i];
        cut = live < least ? i : cut;
        least = min_u64(least, live);
        live += life_of(work, i) ? plan->slots[i].bytes : 0;
        peak = live > most ? i : peak;
        most = max_u64(most, live);
    }
    free(freed);
    plan->start = cut;
    work->peak_time = (peak + count - cut) % count;
    for (size_t i = 0; i < count; i++) {
        uint64_t lower = (i + count - cut) % count, life = life_of(work, i);
        work->blocks[i] =
            (struct plan_block){lower, lower + life, life ? plan->slots[i].bytes : 0, 0};
    }
    return most > DRIFT_SHARE * drift_bytes(work);
}

static void add_hole(struct work *work, uint64_t addr, uint64_t end)
{
    holes_add(&work->holes, (struct plan_block){0, work->plan->count, end - addr, addr});
}

/* Residents that stay keep their chunks mapped, so the rest of those chunks costs nothing. */
static void survey_residents(struct work *work)
{
    const struct step_input *input = work->input;
    struct step_plan *plan = work->plan;
    uint64_t used_to = 0, mapped_to = 0;
    for (size_t i = 0; i < input->resident_count; i++) {
        const struct resident *resident = &input->residents[i];
        if (resident->age <= 2 * plan->period)
            continue;
        if (resident->chunks.addr > mapped_to) {
            add_hole(work, used_to, mapped_to);
            used_to = mapped_to = resident->chunks.addr;
        }
        add_hole(work, used_to, resident->block.addr);
        plan->held_bytes += range_end(resident->chunks) - mapped_to;
        used_to = range_end(resident->block);
        mapped_to = range_end(resident->chunks);
    }
    add_hole(work, used_to, mapped_to);
    plan->region.addr = max_u64(input->zone.addr, mapped_to);
}

static int longest_lived_first(const void *a, const void *b)
{
    const struct plan_block *left = a, *right = b;
    uint64_t left_life = left->upper - left->lower, right_life = right->upper - right->lower;
    if (left_life != right_life)
        return left_life < right_life ? 1 : -1;
    return (left->offset > right->offset) - (left->offset < right->offset);
}

/* The planner knows no cycles, so a block that crosses the cut gets its address here, and its two
 * parts become the ground. Returns how many parts that makes; they end where `blocks` begins. */
static size_t stack_wrapping_blocks(struct work *work)
{
    struct step_plan *plan = work->plan;
    size_t count = 0;
    struct plan_block *wrapping = work->room, *ground = work->blocks;
    for (size_t i = 0; i < plan->count; i++) {
        if (work->blocks[i].upper > plan->count) {
            wrapping[count] = work->blocks[i];
            wrapping[count++].offset = i;
            work->blocks[i].size = 0;
        }
    }
    qsort(wrapping, count, sizeof *wrapping, longest_lived_first);
    uint64_t top = 0;
    for (const struct plan_block *block = wrapping; block < wrapping + count; block++) {
        plan->slots[block->offset].addr = plan->region.addr + top;
        plan->slots[block->offset].wraps = true;
        top += block->size;
        *--ground = (struct plan_block){0, block->upper - plan->count, top, 0};
        *--ground = (struct plan_block){block->lower, plan->count, top, 0};
    }
    return 2 * count;
}

static bool place_blocks(struct work *work, const atomic_bool *cancel)
{
    struct step_plan *plan = work->plan;
    size_t ground = stack_wrapping_blocks(work);
    holes_fill(&work->holes, work->blocks, plan->count, work->peak_time);
    for (size_t i = 0; i < plan->count; i++) {
        if (work->blocks[i].offset) {
            plan->slots[i].addr = work->blocks[i].offset;
            work->blocks[i].size = 0;
        }
    }
    struct plan_settings settings = {DRIVER_ALIGNMENT, EFFORT, cancel, ground};
    struct plan_totals totals;
    if (plan_place(work->blocks - ground, ground + plan->count, &settings, &totals) != PLAN_OK)
        return false;
    for (size_t i = 0; i < plan->count; i++)
        if (work->blocks[i].size)
            plan->slots[i].addr = plan->region.addr + work->blocks[i].offset;
    plan->region.bytes = round_up(totals.total_bytes, DRIVER_PAGE_BYTES);
    plan->held_bytes += plan->region.bytes;
    return range_end(plan->region) <= range_end(work->input->zone);
}

struct step_plan *step_plan_make(const struct step_input *input, const atomic_bool *cancel)
{
    struct period found = period_find(input, item_ago, input->history_count, STEPS_SEEN);
    size_t period = found.covered >= input->least_repeated ? found.length : 0;
    struct step_plan *plan = period ? malloc(sizeof *plan) : NULL;
    if (!plan)
        return NULL;
    *plan = (struct step_plan){.period = period};
    struct work work = {input, input->history + input->history_count - STEPS_SEEN * period,
                        .plan = plan};
    bool made = make_slots(&work) && cut_cycle(&work) && holes_init(&work.holes);
    if (made) {
        survey_residents(&work);
        made =
            place_blocks(&work, cancel) && period_index_init(&plan->index, work.step + 2 * period,
                                                             item_at, period, PLAN_MATCH_LENGTH);
    }
    holes_clear(&work.holes);
    free(work.room);
    if (!made)
        step_plan_destroy(plan);
    return made ? plan : NULL;
}

void step_plan_destroy(struct step_plan *plan)
{
    if (plan) {
        period_index_clear(&plan->index);
        free(plan->slots);
    }
    free(plan);
}
