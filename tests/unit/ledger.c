/* The ledger against a simple model. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "base/units.h"
#include "tests/unit/random_events.h"
#include "trace/ledger/ledger.h"

/* The model copies what is live at every new peak. */
static void what_was_live_at_the_peak_matches_a_copy_taken_then(void **state)
{
    (void)state;
    for (int seed = 0; seed < SEEDS; seed++) {
        struct program program = {.seed = {seed}};
        struct ledger *ledger = ledger_create();
        uint64_t peak = 0, expected[STACKS] = {0}, found[STACKS] = {0};
        for (int i = 0; i < EVENTS; i++) {
            struct event event = next_event(&program);
            ledger_apply(ledger, &event, NULL);
            uint64_t total = 0, now[STACKS] = {0};
            for (const struct event *slot = program.slots; slot < program.slots + SLOTS; slot++) {
                uint64_t bytes = slot->kind == EVENT_ALLOC && slot->device == 0 ? slot->size : 0;
                total += bytes;
                now[slot->stack] += bytes;
            }
            if (total > peak)
                memcpy(expected, now, sizeof now);
            peak = max_u64(peak, total);
        }
        const struct account *account = ledger_account(ledger, 0, MEMORY_DEVICE);
        for (const struct site *site = ledger->sites; site < ledger->sites + ledger->site_count;
             site++)
            if (site->account == account->index && site->level == LEVEL_LIVE)
                found[site->stack] += site_at_peak(ledger, site, LEVEL_LIVE).bytes;
        assert_int_equal(account_peak(account, LEVEL_LIVE), peak);
        assert_memory_equal(found, expected, sizeof found);
        ledger_destroy(ledger);
    }
}

static void use_counts_tensors_instead_of_the_segments_they_are_in(void **state)
{
    (void)state;
    const struct event events[] = {
        {.kind = EVENT_ALLOC,
         .addr = 1,
         .size = 1000,
         .owner = OWNER_TORCH,
         .flags = FLAG_FRAMEWORK},
        {.kind = EVENT_TENSOR_ALLOC, .addr = 1, .size = 100, .owner = OWNER_TORCH},
        {.kind = EVENT_ALLOC, .addr = 2, .size = 20, .owner = OWNER_NCCL},
        {.kind = EVENT_ALLOC, .addr = 3, .size = 3, .owner = OWNER_CUPY, .flags = FLAG_FRAMEWORK},
    };
    struct ledger *ledger = ledger_create();
    for (size_t i = 0; i < COUNT_OF(events); i++)
        ledger_apply(ledger, &events[i], NULL);
    assert_int_equal(account_main_level(ledger->accounts[0]), LEVEL_USED);
    assert_int_equal(account_peak(ledger->accounts[0], LEVEL_USED), 123);
    assert_int_equal(account_peak(ledger->accounts[0], LEVEL_LIVE), 1023);
    ledger_destroy(ledger);
}

static void events_that_do_not_pair_up_leave_totals_sound(void **state)
{
    (void)state;
    struct ledger *ledger = ledger_create();
    struct event event = {.kind = EVENT_FREE, .addr = 1, .size = 10};
    assert_int_equal(ledger_apply(ledger, &event, NULL), LEDGER_UNMATCHED);
    event.kind = EVENT_ALLOC;
    ledger_apply(ledger, &event, NULL);
    ledger_apply(ledger, &event, NULL);
    assert_int_equal(account_peak(ledger->accounts[0], LEVEL_LIVE), 10);
    assert_int_equal(ledger->unmatched, 2);

    event = (struct event){.kind = EVENT_FREE, .addr = 1, .device = 1};
    assert_int_equal(ledger_apply(ledger, &event, NULL), LEDGER_OK);
    assert_int_equal(ledger->accounts[0]->bytes[LEVEL_LIVE], 0);
    ledger_destroy(ledger);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_was_live_at_the_peak_matches_a_copy_taken_then),
        cmocka_unit_test(use_counts_tensors_instead_of_the_segments_they_are_in),
        cmocka_unit_test(events_that_do_not_pair_up_leave_totals_sound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
