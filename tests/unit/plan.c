/* The planner's promises, on seeded problems. The checks here share no code with it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/macros.h"
#include "pool/planner/plan.h"

enum { MAX_BLOCKS = 5000, UNTOUCHED = 12345 };

static struct plan_block blocks[MAX_BLOCKS];
static size_t count;
static unsigned short seed[3];

static int start(void **state)
{
    (void)state;
    memset(seed, 0, sizeof seed);
    count = 0;
    return 0;
}

static uint64_t below(uint64_t end)
{
    return ((uint64_t)nrand48(seed) << 31 | (uint64_t)nrand48(seed)) % end;
}

static void add(uint64_t lower, uint64_t upper, uint64_t size)
{
    assert_true(count < MAX_BLOCKS);
    blocks[count++] = (struct plan_block){lower, upper, size, UNTOUCHED};
}

static void scatter(size_t how_many, uint64_t times, uint64_t lives, uint64_t sizes)
{
    for (count = 0; count < how_many;) {
        uint64_t lower = below(times);
        add(lower, lower + below(lives), below(sizes));
    }
}

/* Cuts a rectangle of time and addresses into blocks, so a plan with no waste exists. */
static void tile(size_t how_many, uint64_t side)
{
    count = 0;
    add(0, side, side);
    while (count < how_many) {
        struct plan_block *block = &blocks[below(count)], whole = *block;
        if (below(2) && whole.upper - whole.lower > 1) {
            block->upper = whole.lower + 1 + below(whole.upper - whole.lower - 1);
            add(block->upper, whole.upper, whole.size);
        } else if (whole.size > 1) {
            block->size = 1 + below(whole.size - 1);
            add(whole.lower, whole.upper, whole.size - block->size);
        }
    }
}

static bool live_at(const struct plan_block *block, uint64_t time)
{
    return block->lower <= time && time < block->upper && block->size > 0;
}

static uint64_t aligned_size(const struct plan_block *block, uint64_t alignment)
{
    return (block->size + alignment - 1) / alignment * alignment;
}

/* Two blocks are live together only if one is live when the other starts. */
static struct plan_totals plan_and_check(uint64_t alignment, uint32_t effort)
{
    struct plan_totals totals;
    struct plan_settings settings = {.alignment = alignment, .effort = effort};
    assert_int_equal(plan_place(blocks, count, &settings, &totals), PLAN_OK);
    uint64_t peak = 0, top = 0;
    for (const struct plan_block *a = blocks; a < blocks + count; a++) {
        assert_int_equal(a->offset % alignment, 0);
        if (!live_at(a, a->lower)) {
            assert_int_equal(a->offset, 0);
            continue;
        }
        uint64_t live = 0, end = a->offset + aligned_size(a, alignment);
        for (const struct plan_block *b = blocks; b < blocks + count; b++) {
            if (!live_at(b, a->lower))
                continue;
            live += aligned_size(b, alignment);
            if (a != b && a->offset < b->offset + b->size && b->offset < end)
                fail_msg("blocks %td and %td overlap", a - blocks, b - blocks);
        }
        peak = live > peak ? live : peak;
        top = end > top ? end : top;
    }
    assert_int_equal(totals.lower_bound_bytes, peak);
    assert_int_equal(totals.total_bytes, top);
    return totals;
}

static void assert_refused(struct plan_settings settings, enum plan_status status)
{
    struct plan_totals totals = {UNTOUCHED, UNTOUCHED};
    assert_int_equal(plan_place(blocks, count, &settings, &totals), status);
    assert_int_equal(totals.total_bytes, UNTOUCHED);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(blocks[i].offset, UNTOUCHED);
}

static void live_blocks_never_overlap(void **state)
{
    (void)state;
    for (int round = 0; round < 400; round++) {
        scatter(below(120), 1 + below(200), 1 + below(60), UINT64_C(2) << below(40));
        plan_and_check(UINT64_C(1) << below(10), below(2));
    }
}

static void problems_too_large_to_search_never_overlap(void **state)
{
    (void)state;
    for (uint64_t lives = 20; lives <= 2000; lives *= 10) {
        scatter(MAX_BLOCKS, 3000, lives, 1 << 20);
        plan_and_check(256, 4);
    }
}

static void tilings_are_put_back_together(void **state)
{
    (void)state;
    for (int round = 0; round < 20; round++) {
        tile(60, 4096);
        assert_int_equal(plan_and_check(1, PLAN_DEFAULT_EFFORT).total_bytes, 4096);
    }
}

/* A key-value cache: in each step, each layer's block is replaced by a slightly larger one. */
static void growing_blocks_reuse_each_others_room(void **state)
{
    (void)state;
    enum { LAYERS = 24 };
    for (uint64_t i = 0; i < MAX_BLOCKS; i++)
        add(i, i + LAYERS + 1, 1000 + 5 * (i / LAYERS));
    struct plan_totals totals = plan_and_check(1, 5);
    assert_true(totals.total_bytes <= totals.lower_bound_bytes * 105 / 100);
}

static void effort_improves_on_the_first_plan(void **state)
{
    (void)state;
    scatter(300, 100, 30, 1000);
    assert_true(plan_and_check(1, 2).total_bytes < plan_and_check(1, 0).total_bytes);
}

static void same_problem_gets_same_plan(void **state)
{
    (void)state;
    static struct plan_block earlier[MAX_BLOCKS];
    scatter(300, 100, 30, 1000);
    plan_and_check(1, 2);
    memcpy(earlier, blocks, sizeof blocks);
    plan_and_check(1, 2);
    assert_memory_equal(earlier, blocks, sizeof blocks);
}

static void block_may_start_where_another_ends(void **state)
{
    (void)state;
    assert_int_equal(plan_and_check(1, 1).total_bytes, 0);
    add(0, UINT64_MAX - 1, 100);
    add(UINT64_MAX - 1, UINT64_MAX, 100);
    assert_int_equal(plan_and_check(1, 1).total_bytes, 100);
}

static void sizes_up_to_the_limit_do_not_overflow(void **state)
{
    (void)state;
    for (size_t how_many = 2; how_many < 100; how_many += 4) {
        scatter(how_many, 1 + how_many / 4, 8, PLAN_MAX_BYTES / how_many);
        plan_and_check(1, 1);
    }
}

static void bad_problems_are_refused_untouched(void **state)
{
    (void)state;
    add(0, 1, 1);
    assert_refused((struct plan_settings){.alignment = 0}, PLAN_INVALID);
    assert_refused((struct plan_settings){.alignment = 3}, PLAN_INVALID);
    assert_refused((struct plan_settings){.alignment = UINT64_C(1) << 63}, PLAN_TOO_LARGE);
    const uint64_t sizes[] = {PLAN_MAX_BYTES, UINT64_MAX};
    for (size_t i = 0; i < COUNT_OF(sizes); i++, count--) {
        add(0, 1, sizes[i]);
        assert_refused((struct plan_settings){.alignment = 512}, PLAN_TOO_LARGE);
    }
    add(2, 1, 1);
    assert_refused((struct plan_settings){.alignment = 1}, PLAN_INVALID);
}

static void *cancel_soon(void *cancel)
{
    nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
    atomic_store((atomic_bool *)cancel, true);
    return NULL;
}

static void another_thread_can_cancel_endless_effort(void **state)
{
    (void)state;
    atomic_bool cancel = false;
    struct plan_settings settings = {.alignment = 1, .effort = UINT32_MAX, .cancel = &cancel};
    scatter(2000, 300, 200, 1 << 30);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, cancel_soon, &cancel), 0);
    assert_refused(settings, PLAN_CANCELLED);
    pthread_join(thread, NULL);
    assert_refused(settings, PLAN_CANCELLED);
}

static void blocks_lie_above_the_fixed_ones_and_fill_their_dips(void **state)
{
    (void)state;
    enum { FIXED = 6 };
    struct plan_settings settings = {.alignment = 1, .effort = 1, .fixed_count = FIXED};
    struct plan_totals totals;
    for (int round = 0; round < 50; round++) {
        scatter(40, 30, 15, 1000);
        assert_int_equal(plan_place(blocks, count, &settings, &totals), PLAN_OK);
        for (const struct plan_block *a = blocks + FIXED; a < blocks + count; a++)
            for (const struct plan_block *b = blocks; b < a; b++)
                if ((live_at(a, b->lower) && live_at(b, b->lower)) ||
                    (live_at(a, a->lower) && live_at(b, a->lower)))
                    assert_true(a->offset >= b->offset + b->size ||
                                b->offset >= a->offset + a->size);
    }
    count = 0;
    for (uint64_t i = 0; i < FIXED; i++)
        add(0, FIXED - i, i + 1);
    add(4, 9, 4);
    assert_int_equal(plan_place(blocks, count, &settings, &totals), PLAN_OK);
    assert_int_equal(totals.lower_bound_bytes, FIXED);
    assert_int_equal(totals.total_bytes, FIXED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(live_blocks_never_overlap, start),
        cmocka_unit_test_setup(problems_too_large_to_search_never_overlap, start),
        cmocka_unit_test_setup(tilings_are_put_back_together, start),
        cmocka_unit_test_setup(growing_blocks_reuse_each_others_room, start),
        cmocka_unit_test_setup(effort_improves_on_the_first_plan, start),
        cmocka_unit_test_setup(blocks_lie_above_the_fixed_ones_and_fill_their_dips, start),
        cmocka_unit_test_setup(same_problem_gets_same_plan, start),
        cmocka_unit_test_setup(block_may_start_where_another_ends, start),
        cmocka_unit_test_setup(sizes_up_to_the_limit_do_not_overflow, start),
        cmocka_unit_test_setup(bad_problems_are_refused_untouched, start),
        cmocka_unit_test_setup(another_thread_can_cancel_endless_effort, start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
