/* The exact period and resynchronising, against brute force on random sequences. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>

#include "pool/steps/period.h"

enum { ROUNDS = 3000, MAX_ITEMS = 48, MATCH = 3 };

static unsigned short seed[3] = {1, 2, 3};

static uint32_t below(uint32_t end)
{
    return nrand48(seed) % end;
}

static struct period_item item_ago(const void *items, size_t index)
{
    return ((const struct period_item *)items)[index];
}

static void the_period_is_the_shortest_of_the_longest_run(void **state)
{
    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        struct period_item items[MAX_ITEMS] = {0};
        uint32_t count = below(MAX_ITEMS), planted = 1 + below(8), repeats = 2 + below(2);
        for (uint32_t i = 0; i < count; i++)
            items[i].symbol = i < planted || below(30) == 0 ? below(3) : items[i - planted].symbol;
        struct period best = {0};
        for (uint32_t length = 1; length <= count; length++) {
            uint32_t covered = length;
            while (covered < count && items[covered].symbol == items[covered - length].symbol)
                covered++;
            if (covered >= repeats * length && covered > best.covered)
                best = (struct period){length, covered};
        }
        struct period found = period_find(items, item_ago, count, repeats);
        assert_int_equal(found.length, best.length);
        assert_int_equal(found.covered, best.covered);
    }
}

/* How far the position's live bytes are from the history's, or UINT64_MAX if it doesn't match. */
static uint64_t distance(const struct period_item *step, uint32_t length, uint32_t at,
                         const struct period_item *history)
{
    for (uint32_t age = 0; age < MATCH; age++)
        if (step[length - 1 - at + age].symbol != history[age].symbol)
            return UINT64_MAX;
    return llabs((long long)(step[length - 1 - at].live_bytes - history[0].live_bytes));
}

static void the_match_with_the_nearest_live_bytes_wins(void **state)
{
    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        struct period_item step[MAX_ITEMS + MATCH], history[MATCH];
        uint32_t length = 1 + below(MAX_ITEMS), tolerance = below(20);
        for (uint32_t i = 0; i < length + MATCH; i++)
            step[i] = (struct period_item){below(2), below(40)};
        for (uint32_t age = 0; age < MATCH; age++)
            history[age] = (struct period_item){below(2), below(40)};
        uint64_t nearest = UINT64_MAX;
        for (uint32_t at = 0; at < length; at++)
            if (distance(step, length, at, history) < nearest)
                nearest = distance(step, length, at, history);

        struct period_index index;
        assert_true(period_index_init(&index, step, item_ago, length, MATCH));
        uint32_t found = period_index_find(&index, history, item_ago, tolerance);
        period_index_clear(&index);
        assert_int_equal(found != NO_POSITION, nearest <= tolerance);
        if (found != NO_POSITION)
            assert_int_equal(distance(step, length, found, history), nearest);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_period_is_the_shortest_of_the_longest_run),
        cmocka_unit_test(the_match_with_the_nearest_live_bytes_wins),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
