/* Seeded random operations on two pools that share a device, against the model of pool_model.h.
 * Under a plan, most operations follow a script that repeats, and plans arrive late.
 * Usage: pool_random [OPERATIONS [FIRST_SEED]] */
#include <stdio.h>
#include <stdlib.h>

#include "base/macros.h"
#include "tests/unit/pool_model.h"

enum { OPERATIONS_PER_SEED = 2000 };
enum { PLANNED = POOL_OFF, VARIANTS }; /* the pools, and then the arena with a plan */

static uint64_t planned_blocks;

static uint64_t operations = 200000, first_seed = 1;

static void expect_memory_under(struct range range)
{
    uint64_t covered = 0;
    for (size_t i = 0; i < model.device.allocation_count; i++) {
        struct range held = model.device.allocations[i];
        covered += minus_or_zero(min_u64(range_end(held), range_end(range)),
                                 max_u64(held.addr, range.addr));
        if (!pool_kind_uses_arena(model.options.pool) && overlap(held, range))
            assert_memory_equal(&held, &range, sizeof range);
    }
    assert_int_equal(covered, range.bytes);
}

static uint64_t random_size(unsigned large_bits)
{
    uint64_t scale = UINT64_C(1) << (below(2) ? 20 + below(large_bits) : below(20));
    return scale + (below(2) ? below(scale) : 0);
}

static struct block *allocate(struct context *context, uint64_t size)
{
    struct block *block;
    model.device.may_not_wait = true;
    int status = pool_alloc(context->pool, size, model.now_ns, &block);
    model.device.may_not_wait = false;
    if (status != POOL_OK) {
        /* The arena may need a page more than the driver, at either end, and one to align. */
        uint64_t needed = driver_rounded(size) + 3 * DRIVER_PAGE_BYTES;
        assert_true(model.disturbed || device_free_bytes(&model.device) < needed);
        return NULL;
    }
    struct range range = {block->addr, block->bytes};
    assert_true(block->size == size && block->bytes >= size && block->addr % DRIVER_ALIGNMENT == 0);
    expect_unused(context, range, context->ordered_serial);
    expect_memory_under(range);
    planned_blocks += block->planned;
    return context->live[context->live_count++] = block;
}

static struct block *remove_live(struct context *context, size_t index)
{
    struct block *block = context->live[index];
    context->live[index] = context->live[--context->live_count];
    for (size_t i = 0; i < LONGEST_LIFE; i++)
        model.dying[i] = model.dying[i] == block ? NULL : model.dying[i];
    return block;
}

static void free_one(struct context *context, size_t index)
{
    struct block *block = remove_live(context, index);
    bool idle = below(100) < model.idle_percent;
    if (idle)
        finish_work(context, context->serial);
    else
        context->hazards[++context->serial % MAX_HAZARDS] =
            (struct range){block->addr, block->bytes};
    pool_free(context->pool, block, idle, model.now_ns);

    /* Rule 3: what is over the bound can only be the other pool's. */
    const struct pool_budget *budget = &model.device.budget;
    uint64_t bound = max_u64(budget->peak_live_bytes * 3 / 2, budget->peak_live_bytes + 256 * MIB);
    if (model.options.pool == POOL_FINE && budget->live_bytes + budget->cached_bytes > bound)
        assert_int_equal(pool_trim(context->pool), 0);
}

static void detach_one(struct context *context)
{
    struct block *block = remove_live(context, below(context->live_count));
    device_unmap(&model.device, block->addr, block->bytes);
    pool_detach(context->pool, block);
}

static void defragment(struct context *context)
{
    finish_work(context, context->serial);
    pool_defragment(context->pool);
    assert_true(model.disturbed || pool_fragmented_bytes(context->pool) == 0);
    for (size_t i = 0; i < context->live_count; i++)
        expect_memory_under((struct range){context->live[i]->addr, context->live[i]->bytes});
}

/* What a large block of `auto` touches beyond the pages that the driver would give it. */
static uint64_t extra_page(const struct block *block)
{
    uint64_t pages =
        (block->addr + block->bytes - 1) / DRIVER_PAGE_BYTES - block->addr / DRIVER_PAGE_BYTES + 1;
    bool counts = model.options.pool == POOL_AUTO && block->size > DRIVER_SMALL_BYTES;
    return counts ? pages * DRIVER_PAGE_BYTES - driver_rounded(block->size) : 0;
}

static void check_totals(void)
{
    uint64_t live = 0, set_aside = 0, slack = 0;
    bool is_arena = pool_kind_uses_arena(model.options.pool);
    for (const struct context *context = model.contexts; context < model.contexts + CONTEXTS;
         context++) {
        for (size_t i = 0; i < context->live_count; i++) {
            const struct block *block = context->live[i];
            live += block->size;
            set_aside += is_arena ? block->bytes : driver_rounded(block->bytes);
            slack += is_arena ? extra_page(block)
                              : driver_rounded(block->bytes) - driver_rounded(block->size);
        }
    }
    const struct pool_budget *budget = &model.device.budget;
    assert_int_equal(budget->live_bytes, live);
    assert_int_equal(budget->cached_bytes, model.device.held_bytes - set_aside);
    assert_true(model.interrupting || budget->slack_bytes == slack);
    assert_true(model.options.pool > POOL_FINE || slack < budget->capacity_bytes / 100);
}

static void trim(struct context *context)
{
    uint64_t held = model.device.held_bytes, released = pool_trim(context->pool);
    assert_true(model.disturbed || released == held - model.device.held_bytes);
}

/* Frees the script's blocks that are due, and makes its next one. */
static void follow_script(struct context *context)
{
    uint64_t now = ++model.position + LONGEST_LIFE;
    for (uint64_t born = now - LONGEST_LIFE; born < now; born++)
        for (size_t i = 0; i < context->live_count; i++)
            if (context->live[i] == model.dying[born % LONGEST_LIFE] &&
                born + model.script[born % model.script_length].life == now)
                free_one(context, i);
    if (context->live_count < MAX_LIVE)
        model.dying[now % LONGEST_LIFE] =
            allocate(context, model.script[now % model.script_length].size);
    if (below(8) == 0)
        finish_plan();
}

static void write_script(void)
{
    model.script_length = 1 + below(MAX_SCRIPT);
    for (size_t i = 0; i < model.script_length; i++) {
        model.script[i].size = random_size(5);
        model.script[i].life = 1 + below(below(4) ? model.script_length : LONGEST_LIFE);
    }
}

static void do_anything(struct context *context)
{
    uint64_t choice = below(100);
    if (choice < 50 && context->live_count < MAX_LIVE)
        allocate(context, random_size(10));
    else if (choice < 96 && context->live_count > 0)
        free_one(context, below(context->live_count));
    else if (choice == 96 && context->live_count > 0)
        (pool_kind_uses_arena(model.options.pool) ? defragment : detach_one)(context);
    else if (choice == 97)
        trim(context);
    else if (choice == 98)
        model.device.foreign_bytes = below(model.device.budget.capacity_bytes / 4);
    else
        pool_decay(context->pool, model.now_ns);
}

static void operate(void)
{
    model.now_ns += below(200) ? below(NS_PER_MS) : below(10 * NS_PER_S);
    bool scripted = model.options.plan && !model.interrupting && below(model.stray_one_in);
    struct context *context = &model.contexts[scripted ? 0 : below(CONTEXTS)];
    if (scripted && below(OPERATIONS_PER_SEED) == 0)
        write_script();
    if (scripted)
        follow_script(context);
    else
        do_anything(context);

    const char *fault = pool_check(context->pool);
    if (fault)
        fail_msg("%s", fault);
    check_totals();
}

static void expect_trim_to_leave_only_what_is_stranded(void)
{
    uint64_t stranded = 0;
    for (size_t i = 0; i < CONTEXTS; i++)
        stranded += pool_stranded_bytes(model.contexts[i].pool);
    model.interrupting = true;
    do {
        model.disturbed = false;
        for (size_t i = 0; i < CONTEXTS; i++)
            pool_trim(model.contexts[i].pool);
    } while (model.disturbed);
    assert_int_equal(model.device.budget.cached_bytes, stranded);
}

static void run_seed(unsigned variant, uint64_t seed)
{
    enum pool_kind kind = variant == PLANNED ? POOL_ARENA : (enum pool_kind)variant;
    model = (struct model){.options = options_default(), .random = {kind, seed, seed >> 16}};
    model.options.pool = kind;
    model.options.plan = variant == PLANNED ? PLAN_AUTO : PLAN_OFF;
    model.stray_one_in = 16 << below(6);
    write_script();
    model.idle_percent = below(4) ? below(10) : 100;
    model.options.reserve_percent = below(3) * 5;
    model.options.page_bytes = 512 << below(12);
    model.device.budget.capacity_bytes = 256 * MIB << below(pool_kind_uses_arena(kind) ? 5 : 9);
    model.device.budget.max_cached_bytes = below(4) ? OPTION_UNLIMITED : 256 * MIB;
    for (struct context *context = model.contexts; context < model.contexts + CONTEXTS; context++)
        context->pool = pool_create(&model.options, &model.device.budget, &model_backend, context);

    for (unsigned i = 0; i < OPERATIONS_PER_SEED; i++) {
        model.disturbed = false;
        operate();
    }
    expect_trim_to_leave_only_what_is_stranded();
    for (size_t i = 0; i < CONTEXTS; i++)
        pool_destroy(model.contexts[i].pool);
    finish_plan();
    assert_int_equal(model.device.budget.live_bytes + model.device.budget.cached_bytes, 0);
}

static uint64_t running_seed;

static void pool_agrees_with_the_model(void **state)
{
    uint64_t seeds = max_u64(operations / VARIANTS / OPERATIONS_PER_SEED, 1);
    for (running_seed = first_seed; running_seed < first_seed + seeds; running_seed++)
        run_seed((uintptr_t)*state, running_seed);
    running_seed = 0;
    if ((uintptr_t)*state == PLANNED && seeds > 1)
        assert_true(planned_blocks > seeds * OPERATIONS_PER_SEED / 10);
}

static int name_failed_seed(void **state)
{
    (void)state;
    if (running_seed)
        print_error("to see it again: pool_random 1 %llu\n", (unsigned long long)running_seed);
    return 0;
}

int main(int argc, char **argv)
{
    if ((argc > 1 && !parse_count(argv[1], &operations)) ||
        (argc > 2 && !parse_count(argv[2], &first_seed)))
        return EXIT_FAILURE;
    struct CMUnitTest tests[VARIANTS];
    for (uintptr_t i = 0; i < VARIANTS; i++)
        tests[i] =
            (struct CMUnitTest){i == PLANNED ? "plan" : pool_kind_name(i),
                                pool_agrees_with_the_model, NULL, name_failed_seed, (void *)i};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
