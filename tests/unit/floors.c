/* The history of floors, and what it says of growth, on made-up time. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>

#include "trace/live/floors.h"

#define STEP_NS (50 * NS_PER_MS)
#define STEPS_PER_MINUTE (60 * NS_PER_S / STEP_NS)

struct job {
    struct ledger *ledger;
    struct floors floors;
    uint64_t t_ns, blocks;
};

static void apply(struct job *job, enum event_kind kind, uint64_t addr, uint64_t size)
{
    struct change change;
    ledger_apply(job->ledger, &(struct event){.kind = kind, .addr = addr, .size = size}, &change);
    if (change.sign < 0)
        floors_observe_free(&job->floors, job->ledger, &change);
}

/* Time passes only while the temporary is live, so sampling would never see the floor. */
static void run_steps(struct job *job, uint64_t steps, uint64_t leak_bytes)
{
    while (steps--) {
        apply(job, EVENT_ALLOC, 1, MIB + (uint64_t)random() % GIB);
        floors_tick(&job->floors, job->ledger, job->t_ns += STEP_NS);
        apply(job, EVENT_FREE, 1, 0);
        if (leak_bytes)
            apply(job, EVENT_ALLOC, 2 + job->blocks++, leak_bytes);
    }
}

static struct floor_parts parts_of(const struct job *job)
{
    struct floor_parts site = floors_in_parts(&job->floors, floors_of_site(&job->floors, 0));
    struct floor_parts account =
        floors_in_parts(&job->floors, &floors_of_account(&job->floors, 0)->in_use);
    assert_memory_equal(&site, &account, sizeof site);
    return site;
}

static int start_job(void **state)
{
    static struct job job;
    job = (struct job){.ledger = ledger_create()};
    *state = &job;
    srandom(1);
    return 0;
}

static int end_job(void **state)
{
    struct job *job = *state;
    floors_clear(&job->floors);
    ledger_destroy(job->ledger);
    return 0;
}

static void a_small_leak_shows_its_rate_at_every_age(void **state)
{
    struct job *job = *state;
    run_steps(job, 1, KIB);
    assert_int_equal(floors_compared_ns(&job->floors), 0);
    for (int i = 0; i < 300; i++) {
        run_steps(job, 61, KIB);
        struct floor_parts parts = parts_of(job);
        assert_true(floor_rises_steadily(&parts));
        assert_int_equal(floor_rise_bytes(&parts),
                         floors_compared_ns(&job->floors) / STEP_NS * KIB);
    }
}

static void set_up_and_temporaries_are_no_growth(void **state)
{
    struct job *job = *state;
    run_steps(job, 10, GIB);
    for (int i = 0; i < 300; i++) {
        run_steps(job, 61, 0);
        struct floor_parts parts = parts_of(job);
        assert_false(floor_rises_steadily(&parts));
        assert_int_equal(floor_rise_bytes(&parts), 0);
    }
}

static void a_leak_that_begins_late_shows_within_minutes_and_ends_too(void **state)
{
    struct job *job = *state;
    run_steps(job, 120 * STEPS_PER_MINUTE, 0);
    run_steps(job, 3 * STEPS_PER_MINUTE / 2, KIB);
    struct floor_parts parts = parts_of(job);
    assert_true(floor_rise_bytes(&parts) > 0);
    run_steps(job, 3 * STEPS_PER_MINUTE, KIB);
    parts = parts_of(job);
    assert_true(floor_rises_steadily(&parts));
    run_steps(job, 5 * STEPS_PER_MINUTE, 0);
    parts = parts_of(job);
    assert_int_equal(floor_rise_bytes(&parts), 0);
}

static void a_cache_that_fills_slows_and_a_leak_does_not(void **state)
{
    struct job *job = *state;
    for (int second = 0; second < 48; second++)
        run_steps(job, NS_PER_S / STEP_NS, GIB >> second / 6);
    struct floor_parts parts = parts_of(job);
    assert_true(floor_rises_steadily(&parts) && floor_slows(&parts));
    run_steps(job, 10 * STEPS_PER_MINUTE, KIB);
    parts = parts_of(job);
    assert_true(floor_rises_steadily(&parts) && !floor_slows(&parts));
}

static void being_stopped_does_not_hide_a_leak(void **state)
{
    struct job *job = *state;
    run_steps(job, 10 * STEPS_PER_MINUTE, KIB);
    job->t_ns += 3600 * NS_PER_S;
    run_steps(job, 30, KIB);
    struct floor_parts parts = parts_of(job);
    assert_true(floor_rises_steadily(&parts));
}

#define JOB_TEST(test) cmocka_unit_test_setup_teardown(test, start_job, end_job)

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(a_small_leak_shows_its_rate_at_every_age),
        JOB_TEST(set_up_and_temporaries_are_no_growth),
        JOB_TEST(a_leak_that_begins_late_shows_within_minutes_and_ends_too),
        JOB_TEST(a_cache_that_fills_slows_and_a_leak_does_not),
        JOB_TEST(being_stopped_does_not_hide_a_leak),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
