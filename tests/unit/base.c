/* Units, options and the address map. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>

#include "base/addr_map.h"
#include "base/bitset.h"
#include "base/macros.h"
#include "base/options.h"
#include "base/units.h"

static void sizes_read_as_people_type_them(void **state)
{
    (void)state;
    const char *eight_gib[] = {"8G", "8GiB", "8 gb", " 8g\r", "8192M", "8589934592", "8.0G"};
    uint64_t bytes;
    for (size_t i = 0; i < COUNT_OF(eight_gib); i++) {
        assert_true(parse_size(eight_gib[i], &bytes));
        assert_int_equal(bytes, 8 * GIB);
    }
    assert_true(parse_size("1.5G", &bytes));
    assert_int_equal(bytes, 1536 * MIB);

    const char *refused[] = {"",    "G",    "-1",  "1.5",       "1,5G",  "1e9",
                             "8 X", "1..G", "8GG", "16777216T", "0x100", "99999999999999999999999"};
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        assert_false(parse_size(refused[i], &bytes));
}

static void quantities_show_in_their_largest_unit(void **state)
{
    (void)state;
    assert_string_equal(format_size(512).text, "512 B");
    assert_string_equal(format_size(1536 * MIB).text, "1.50 GiB");
    assert_string_equal(format_size(UINT64_MAX).text, "16.00 EiB");
    assert_string_equal(format_duration(2310000).text, "2.31 ms");
}

static const struct option_row *row_of(const char *flag)
{
    size_t i = 0;
    while (strcmp(option_rows[i].flag, flag) != 0)
        i++;
    return &option_rows[i];
}

static void every_default_is_a_valid_value(void **state)
{
    (void)state;
    struct options options = options_default();
    struct option_error error;
    for (size_t i = 0; i < option_row_count; i++)
        assert_true(options_set(&options, &option_rows[i], option_rows[i].default_text, &error));
    assert_int_equal(options.idle_ns, NS_PER_S);
    assert_int_equal(options.limit_bytes, OPTION_UNLIMITED);
    assert_null(options.role);
}

static void a_bad_value_is_named_and_changes_nothing(void **state)
{
    (void)state;
    struct options options = options_default();
    struct option_error error;
    assert_true(options_set(&options, row_of("free"), "Barrier\r", &error));
    assert_false(options_set(&options, row_of("free"), "sink", &error));
    assert_string_equal(error.text, "MEMPOOL_FREE=sink is not a way to free; use sync or barrier");
    assert_int_equal(options.free, FREE_BARRIER);
    assert_false(options_set(&options, row_of("page-size"), "5000", &error));
    assert_int_equal(options.page_bytes, 4096);
    assert_false(options_set(&options, row_of("linear-cutoff"), "35", &error));
    assert_false(options_set(&options, row_of("trace"), "out/%x.jsonl", &error));
    assert_false(options_set(&options, row_of("trace"), "out/%", &error));
}

static void the_map_agrees_with_an_array(void **state)
{
    (void)state;
    enum { KEYS = 3000, ROUNDS = 200000 };
    static uint64_t expected[KEYS];
    struct addr_map map = ADDR_MAP_OF(uint64_t);
    unsigned seed = 1;
    size_t count = 0;
    for (uint64_t round = 1; round <= ROUNDS; round++) {
        size_t index = (size_t)rand_r(&seed) % KEYS;
        uint64_t *value = addr_map_get(&map, index * 2 * MIB);
        assert_int_equal(value ? *value : 0, expected[index]);
        if (value)
            addr_map_remove(&map, value);
        else
            *(uint64_t *)addr_map_put(&map, index * 2 * MIB) = round;
        expected[index] = value ? 0 : round;
        count += value ? -1 : 1;
        assert_int_equal(map.count, count);
    }
    size_t cursor = 0;
    for (uint64_t *value; (value = addr_map_next(&map, &cursor)); count--)
        assert_int_equal(*value, expected[addr_map_key(value) / (2 * MIB)]);
    assert_int_equal(count, 0);
    assert_null(addr_map_put(&map, ADDR_MAP_NO_KEY));
    addr_map_clear(&map);
}

static void a_large_map_is_dense_and_keeps_its_keys(void **state)
{
    (void)state;
    enum { KEYS = 400000 };
    struct addr_map map = ADDR_MAP_OF(uint64_t), copy = map;
    for (uint64_t key = 0; key < KEYS; key++)
        *(uint64_t *)addr_map_put(&map, key * 512) = key;
    assert_true(map.count > map.capacity / 10 * 7);
    size_t cursor = 0;
    for (uint64_t *value; (value = addr_map_next(&map, &cursor));)
        *(uint64_t *)addr_map_put(&copy, addr_map_key(value)) = *value;
    for (uint64_t key = 0; key < KEYS; key += 2)
        addr_map_remove(&copy, addr_map_get(&copy, key * 512));
    for (uint64_t key = 0; key < KEYS; key++) {
        const uint64_t *value = addr_map_get(&copy, key * 512);
        assert_int_equal(value ? *value : KEYS, key % 2 ? key : KEYS);
    }
    addr_map_clear(&map);
    addr_map_clear(&copy);
}

static void the_bitset_finds_the_nearest_member_below(void **state)
{
    (void)state;
    enum { COUNT = 20000 };
    static bool members[COUNT];
    struct bitset set;
    unsigned seed = 1;
    assert_true(bitset_create(&set, COUNT));
    for (int step = 0; step < 5000; step++) {
        uint64_t number = rand_r(&seed) % COUNT, nearest = number;
        while (nearest != BITSET_NONE && !members[nearest])
            nearest--;
        assert_int_equal(bitset_floor(&set, number), nearest);
        bool adds = nearest == BITSET_NONE || rand_r(&seed) % 5 < 2;
        members[adds ? number : nearest] = adds;
        if (adds)
            bitset_add(&set, number);
        else
            bitset_remove(&set, nearest);
    }
    bitset_destroy(&set);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_read_as_people_type_them),
        cmocka_unit_test(quantities_show_in_their_largest_unit),
        cmocka_unit_test(every_default_is_a_valid_value),
        cmocka_unit_test(a_bad_value_is_named_and_changes_nothing),
        cmocka_unit_test(the_map_agrees_with_an_array),
        cmocka_unit_test(the_bitset_finds_the_nearest_member_below),
        cmocka_unit_test(a_large_map_is_dense_and_keeps_its_keys),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
