/* The promises of the arena. */
#include "base/macros.h"
#include "tests/unit/pool_device.h"

enum { COMB_TEETH = 8 };
#define TOOTH_BYTES (64 * MIB)
#define COMB_BYTES (2 * COMB_TEETH * TOOTH_BYTES)

/* Leaves every other block free, so that half is idle and no hole is larger than a tooth. */
static void make_comb(struct bench *bench, void (*give_back)(struct bench *, struct block *))
{
    struct block *holes[COMB_TEETH];
    for (size_t i = 0; i < COMB_TEETH; i++) {
        holes[i] = take(bench, TOOTH_BYTES);
        take(bench, TOOTH_BYTES);
    }
    for (size_t i = 0; i < COMB_TEETH; i++)
        give_back(bench, holes[i]);
}

static void freed_neighbours_merge_and_split_again(void **state)
{
    struct bench *bench = bench_start(*state, POOL_ARENA);
    struct block *low = take(bench, 3 * MIB), *middle = take(bench, MIB), *high = take(bench, MIB);
    uint64_t addr = low->addr;
    take(bench, MIB);
    give(bench, low);
    give(bench, high);
    give(bench, middle);
    assert_int_equal(take(bench, 4 * MIB + 1)->addr, addr);
    assert_int_equal(take(bench, MIB - 512)->addr, addr + 4 * MIB + 512);
    assert_int_equal(bench->device.held_bytes, 6 * MIB);
}

static void a_temporary_that_stays_unmerged_is_in_no_ones_way(void **state)
{
    struct bench *bench = bench_start(*state, POOL_ARENA);
    struct block *whole = take(bench, 64 * MIB);
    uint64_t addr = whole->addr;
    give(bench, whole);
    for (int round = 0; round < 6; round++) {
        struct block *block = take(bench, round < 3 ? 8 * MIB - round : 64 * MIB);
        assert_true(block->hit && block->addr == addr);
        give(bench, block);
        assert_null(pool_check(bench->pool));
    }
    assert_int_equal(pool_trim(bench->pool), 64 * MIB);
}

static void small_blocks_pin_no_large_ones(void **state)
{
    struct bench *bench = bench_start(*state, POOL_ARENA);
    struct block *large[16];
    for (size_t i = 0; i < COUNT_OF(large); i++) {
        large[i] = take(bench, 5 * MIB);
        take(bench, 100);
    }
    for (size_t i = 0; i < COUNT_OF(large); i++)
        give(bench, large[i]);
    assert_int_equal(pool_stranded_bytes(bench->pool), 2 * MIB - COUNT_OF(large) * 512);
    assert_int_equal(pool_trim(bench->pool), 80 * MIB);
}

static void idle_memory_moves_instead_of_growing(void **state)
{
    struct bench *bench = bench_start(*state, POOL_ARENA);
    make_comb(bench, give);
    take(bench, COMB_BYTES / 2);
    assert_in_range(bench->device.held_bytes, COMB_BYTES, COMB_BYTES + 16 * MIB);
}

static void memory_that_work_may_touch_stays_and_nothing_waits(void **state)
{
    struct bench *bench = bench_start(*state, POOL_ARENA);
    bench->device.busy = true;
    make_comb(bench, give_in_use);
    take(bench, COMB_BYTES / 2);
    assert_int_equal(bench->device.releases + bench->device.waits, 0);
}

static void request_that_would_fail_waits_and_then_fits(void **state)
{
    struct bench *bench = *state;
    bench->device.budget.capacity_bytes = COMB_BYTES;
    bench->device.busy = true;
    make_comb(bench_start(bench, POOL_ARENA), give_in_use);
    take(bench, COMB_BYTES / 2);
    assert_int_equal(bench->device.waits, 1);
}

static void failed_request_keeps_nothing(void **state)
{
    struct bench *bench = bench_start(*state, POOL_ARENA);
    bench->device.foreign_bytes = 79 * GIB;
    struct block *block;
    assert_int_equal(try_take(bench, 2 * GIB, &block), POOL_NO_MEMORY);
    assert_int_equal(bench->device.held_bytes, 0);
}

static void repeating_job_settles(void **state)
{
    struct bench *bench = bench_start(*state, POOL_ARENA);
    unsigned acquires = 0;
    for (unsigned step = 0; step < 40; step++) {
        acquires = bench->device.acquires;
        struct block *kept[20];
        for (size_t i = 0; i < COUNT_OF(kept); i++) {
            struct block *scratch = take(bench, (20 + 7 * i) * MIB);
            kept[i] = take(bench, (90 - 4 * i) * MIB);
            give(bench, scratch);
        }
        for (size_t i = 0; i < COUNT_OF(kept); i++)
            give(bench, kept[i]);
    }
    assert_int_equal(bench->device.acquires, acquires);
    assert_true(bench->device.held_bytes < bench->device.budget.peak_live_bytes / 100 * 107);
}

static void arena_gives_way_to_the_reserve(void **state)
{
    struct bench *bench = bench_start(*state, POOL_ARENA);
    struct block *block = take(bench, 3 * GIB);
    bench->device.foreign_bytes = 75 * GIB;
    give(bench, block);
    assert_in_range(device_free_bytes(&bench->device), 4 * GIB - KIB, 4 * GIB + 32 * MIB);
}

static void one_barrier_serves_many_small_frees(void **state)
{
    struct bench *bench = bench_start(*state, POOL_ARENA);
    for (int i = 0; i < 320; i++)
        give_in_use(bench, take(bench, KIB));
    assert_in_range(bench->device.barriers, 1, 10);
    assert_int_equal(pool_stranded_bytes(bench->pool), 0);
    assert_int_equal(pool_trim(bench->pool), DRIVER_PAGE_BYTES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        BENCH_TEST(freed_neighbours_merge_and_split_again),
        BENCH_TEST(a_temporary_that_stays_unmerged_is_in_no_ones_way),
        BENCH_TEST(small_blocks_pin_no_large_ones),
        BENCH_TEST(idle_memory_moves_instead_of_growing),
        BENCH_TEST(memory_that_work_may_touch_stays_and_nothing_waits),
        BENCH_TEST(request_that_would_fail_waits_and_then_fits),
        BENCH_TEST(failed_request_keeps_nothing),
        BENCH_TEST(one_barrier_serves_many_small_frees),
        BENCH_TEST(repeating_job_settles),
        BENCH_TEST(arena_gives_way_to_the_reserve),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
