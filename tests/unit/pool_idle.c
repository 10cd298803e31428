/* What the service thread may release, and blocks that another process maps. */
#include "base/macros.h"
#include "tests/unit/pool_device.h"

/* One tick of the service thread. Returns the bytes that are then held. */
static uint64_t tick(struct bench *bench)
{
    bench->now_ns += bench->options.idle_ns / POOL_PERIODS + 1;
    bench->device.may_not_wait = !pool_shrink_waits(bench->pool);
    for (uint64_t bytes; (bytes = pool_idle_bytes(bench->pool, bench->now_ns));)
        if (pool_shrink(bench->pool, bytes) == 0)
            break;
    bench->device.may_not_wait = false;
    return bench->device.held_bytes;
}

static void memory_goes_after_the_idle_time_and_not_before(void **state)
{
    const enum pool_kind kinds[] = {POOL_FINE, POOL_ROUND, POOL_NAIVE, POOL_ARENA};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        struct bench *bench = bench_start(*state, kinds[i]);
        give(bench, take(bench, 128 * MIB));
        for (unsigned period = 1; period < POOL_PERIODS; period++)
            assert_int_equal(tick(bench), 128 * MIB);
        tick(bench);
        assert_int_equal(tick(bench), 0);
    }
}

static void a_busy_arena_keeps_what_it_uses_and_no_old_peak(void **state)
{
    struct bench *bench = bench_start(*state, POOL_ARENA);
    give(bench, take(bench, 4 * GIB));
    unsigned maps = bench->device.acquires;
    for (unsigned i = 0; i < 4 * POOL_PERIODS; i++) {
        give(bench, take(bench, GIB));
        tick(bench);
    }
    assert_in_range(bench->device.held_bytes, GIB, GIB + GIB / 4);
    assert_int_equal(bench->device.acquires, maps);
}

static void chunks_that_work_may_touch_stay_and_nothing_waits(void **state)
{
    struct bench *bench = bench_start(*state, POOL_ARENA);
    bench->device.busy = true;
    give_in_use(bench, take(bench, GIB));
    for (unsigned i = 0; i < 2 * POOL_PERIODS; i++)
        assert_int_equal(tick(bench), GIB);
    bench->device.busy = false;
    assert_int_equal(tick(bench), 0);
}

static void an_imported_block_is_neither_reused_nor_unmapped(void **state)
{
    struct bench *bench = bench_start(*state, POOL_ARENA);
    struct block *shared = take(bench, 4 * MIB);
    uint64_t addr = shared->addr;
    shared->imported = true;
    give(bench, shared);
    assert_int_equal(pool_trim(bench->pool), 0);
    assert_int_not_equal(take(bench, 4 * MIB)->addr, addr);
    pool_end_import(bench->pool, shared, bench->now_ns);
    assert_int_equal(pool_trim(bench->pool), 4 * MIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        BENCH_TEST(memory_goes_after_the_idle_time_and_not_before),
        BENCH_TEST(a_busy_arena_keeps_what_it_uses_and_no_old_peak),
        BENCH_TEST(chunks_that_work_may_touch_stay_and_nothing_waits),
        BENCH_TEST(an_imported_block_is_neither_reused_nor_unmapped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
