/* The promises of fine, round and naive. */
#include "base/macros.h"
#include "tests/unit/pool_device.h"

static void round_gives_powers_of_two_then_multiples(void **state)
{
    struct bench *bench = bench_start(*state, POOL_ROUND);
    const uint64_t cases[][2] = {{1, 4096},
                                 {4097, 8192},
                                 {3 * MIB, 4 * MIB},
                                 {16 * MIB, 16 * MIB},
                                 {17 * MIB, 32 * MIB},
                                 {33 * MIB, 48 * MIB}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(take(bench, cases[i][0])->bytes, cases[i][1]);
}

static void naive_gives_pages_and_reuses_only_the_same_size(void **state)
{
    struct bench *bench = bench_start(*state, POOL_NAIVE);
    assert_int_equal(take(bench, 9000)->bytes, 12288);
    assert_int_equal(take(bench, 2 * MIB + 1)->bytes, 4 * MIB);
    give(bench, take(bench, 20000));
    assert_false(take(bench, 16000)->hit);
    assert_true(take(bench, 20400)->hit);
}

static void fine_has_no_slack_until_something_is_freed(void **state)
{
    struct bench *bench = bench_start(*state, POOL_FINE);
    for (uint64_t size = 1; size < GIB; size += size / 3 + 1)
        assert_int_equal(take(bench, size)->bytes, driver_rounded(size));
    assert_int_equal(bench->device.budget.slack_bytes, 0);
}

static void fine_rounds_up_sizes_that_it_has_seen_freed(void **state)
{
    struct bench *bench = bench_start(*state, POOL_FINE);
    give(bench, take(bench, 66 * MIB));
    struct block *block = take(bench, 68 * MIB);
    assert_int_equal(block->bytes, 80 * MIB);
    give(bench, block);
    assert_true(take(bench, 79 * MIB)->hit);
}

static void fine_reuses_a_block_of_up_to_four_times_the_size(void **state)
{
    struct bench *bench = bench_start(*state, POOL_FINE);
    give(bench, take(bench, 64 * KIB));
    assert_false(take(bench, 15 * KIB)->hit);
    assert_true(take(bench, 16 * KIB)->hit);
}

static void growing_sizes_ask_little_of_the_driver(void **state)
{
    struct bench *bench = bench_start(*state, POOL_FINE);
    for (uint64_t size = 16 * MIB; size < 128 * MIB; size += 100 * KIB)
        give(bench, take(bench, size));
    assert_in_range(bench->device.acquires, 1, 3 * CLASSES_PER_DOUBLING + 1);
}

static void large_one_off_goes_back_and_a_recurring_one_stays(void **state)
{
    struct bench *bench = bench_start(*state, POOL_FINE);
    struct block *first = take(bench, GIB), *second = take(bench, GIB);
    give(bench, first);
    give(bench, second);
    assert_int_equal(bench->device.held_bytes, 0);
    give(bench, take(bench, GIB));
    assert_true(take(bench, GIB)->hit);
}

static void long_lived_and_idle_blocks_go_back(void **state)
{
    struct bench *bench = bench_start(*state, POOL_FINE);
    struct block *long_lived = take(bench, 8 * MIB);
    give(bench, take(bench, MIB));
    bench->now_ns += bench->options.idle_ns;
    pool_decay(bench->pool, bench->now_ns);
    assert_int_equal(bench->device.releases, 0);
    bench->now_ns++;
    give(bench, long_lived);
    assert_int_equal(bench->device.held_bytes, 0);
}

static void cache_gives_way_to_the_reserve(void **state)
{
    struct bench *bench = bench_start(*state, POOL_ROUND);
    struct block *blocks[] = {take(bench, GIB), take(bench, GIB), take(bench, GIB)};
    bench->device.foreign_bytes = 75 * GIB; /* 2 GiB free, of a reserve of 4 */
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        give(bench, blocks[i]);
    assert_int_equal(bench->device.held_bytes, GIB);
}

static void small_misses_look_at_the_device_once_a_page(void **state)
{
    struct bench *bench = bench_start(*state, POOL_FINE);
    give(bench, take(bench, 512));
    bench->device.foreign_bytes = 79 * GIB;
    give(bench, take(bench, MIB));
    assert_int_equal(bench->device.releases, 0);
    take(bench, MIB);
    give(bench, take(bench, MIB));
    assert_int_equal(bench->device.held_bytes, MIB);
}

static void slow_looks_at_the_device_are_rare(void **state)
{
    enum { PAIRS = 200 };
    struct bench *bench = bench_start(*state, POOL_FINE);
    bench->device.look_ns = 12 * NS_PER_MS;
    for (int i = 0; i < PAIRS; i++) {
        give(bench, take(bench, 512));
        bench->now_ns += bench->device.look_ns;
    }
    assert_in_range(bench->device.looks, 2, PAIRS / 25);
}

static void small_miss_never_takes_the_cache_into_the_reserve(void **state)
{
    struct bench *bench = bench_start(*state, POOL_FINE);
    uint64_t reserve = 80 * GIB / 100 * bench->options.reserve_percent;
    bench->device.foreign_bytes = 80 * GIB - reserve - MIB;
    give(bench, take(bench, 512));
    give(bench, take(bench, MIB));
    assert_in_range(bench->device.held_bytes, 0, MIB);
}

static void pinned_cache_is_capped_and_never_an_arena(void **state)
{
    struct bench *bench = *state;
    bench->device.budget = (struct pool_budget){.max_cached_bytes = 100 * MIB};
    bench_start(bench, POOL_ARENA);
    struct block *blocks[] = {take(bench, 60 * MIB), take(bench, 60 * MIB), take(bench, 120 * MIB)};
    assert_int_equal(bench->device.acquires, COUNT_OF(blocks));
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        give(bench, blocks[i]);
    assert_int_equal(bench->device.held_bytes, 60 * MIB);
}

static void one_barrier_clears_every_earlier_free(void **state)
{
    struct bench *bench = bench_start(*state, POOL_FINE);
    struct block *blocks[16];
    for (unsigned round = 0; round < 3; round++) {
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            blocks[i] = take(bench, 4096 << i % 4);
        assert_int_equal(bench->device.barriers, round);
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            give_in_use(bench, blocks[i]);
    }
}

/* Returns the barriers that they took. */
static unsigned pairs_in_use(struct bench *bench, uint64_t size, unsigned count)
{
    unsigned before = bench->device.barriers;
    while (count-- > 0)
        give_in_use(bench, take(bench, size));
    return bench->device.barriers - before;
}

static void spare_blocks_make_barriers_rare_and_then_stop_coming(void **state)
{
    struct bench *bench = bench_start(*state, POOL_FINE);
    pairs_in_use(bench, MIB, 20);
    assert_int_equal(bench->device.acquires, 1);
    pairs_in_use(bench, MIB, 50000);
    assert_int_equal(pairs_in_use(bench, MIB, 3200), 100);
    assert_int_equal(bench->device.held_bytes, 32 * MIB);
}

static void spare_blocks_stay_well_within_the_bound(void **state)
{
    struct bench *bench = bench_start(*state, POOL_FINE);
    pairs_in_use(bench, 64 * MIB, 10000);
    assert_int_equal(bench->device.held_bytes, 192 * MIB);
    assert_int_equal(bench->device.releases, 0);
}

static void full_device_gives_no_spare_and_makes_nothing_wait(void **state)
{
    struct bench *bench = *state;
    bench->options.reserve_percent = 0;
    bench_start(bench, POOL_FINE);
    bench->device.foreign_bytes = 80 * GIB - 4 * MIB;
    assert_int_equal(pairs_in_use(bench, 4 * MIB, 1000), 999);
    assert_int_equal(bench->device.waits, 0);
}

static void rounding_is_given_up_before_the_cache(void **state)
{
    struct bench *bench = *state;
    bench->options.reserve_percent = 0;
    bench_start(bench, POOL_ROUND);
    give(bench, take(bench, 64 * MIB));
    bench->device.foreign_bytes = 80 * GIB - 84 * MIB;
    assert_int_equal(take(bench, 18 * MIB)->bytes, 18 * MIB);
    assert_int_equal(bench->device.waits, 0);
    assert_int_equal(take(bench, 66 * MIB)->bytes, 66 * MIB);
    assert_int_equal(bench->device.waits, 1);
}

static void driver_faults_pass_through_and_keep_the_cache(void **state)
{
    struct bench *bench = bench_start(*state, POOL_FINE);
    struct block *block;
    give_in_use(bench, take(bench, MIB));
    for (uint64_t size = MIB; size <= 8 * MIB; size *= 8) {
        bench->device.fault = DRIVER_FAULT;
        assert_int_equal(try_take(bench, size, &block), DRIVER_FAULT);
    }
    assert_int_equal(try_take(bench, UINT64_MAX, &block), POOL_NO_MEMORY);
    assert_int_equal(pool_trim(bench->pool), MIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        BENCH_TEST(round_gives_powers_of_two_then_multiples),
        BENCH_TEST(naive_gives_pages_and_reuses_only_the_same_size),
        BENCH_TEST(fine_has_no_slack_until_something_is_freed),
        BENCH_TEST(fine_rounds_up_sizes_that_it_has_seen_freed),
        BENCH_TEST(fine_reuses_a_block_of_up_to_four_times_the_size),
        BENCH_TEST(growing_sizes_ask_little_of_the_driver),
        BENCH_TEST(large_one_off_goes_back_and_a_recurring_one_stays),
        BENCH_TEST(long_lived_and_idle_blocks_go_back),
        BENCH_TEST(cache_gives_way_to_the_reserve),
        BENCH_TEST(small_misses_look_at_the_device_once_a_page),
        BENCH_TEST(slow_looks_at_the_device_are_rare),
        BENCH_TEST(small_miss_never_takes_the_cache_into_the_reserve),
        BENCH_TEST(pinned_cache_is_capped_and_never_an_arena),
        BENCH_TEST(one_barrier_clears_every_earlier_free),
        BENCH_TEST(spare_blocks_make_barriers_rare_and_then_stop_coming),
        BENCH_TEST(spare_blocks_stay_well_within_the_bound),
        BENCH_TEST(full_device_gives_no_spare_and_makes_nothing_wait),
        BENCH_TEST(rounding_is_given_up_before_the_cache),
        BENCH_TEST(driver_faults_pass_through_and_keep_the_cache),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
