#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/units.h"
#include "tools/analysis/footprint.h"

enum { ROUNDS = 200, PROCESSES = 4, NOTES = 300 };

static void processes_that_take_turns_do_not_add_up(void **state)
{
    (void)state;
    struct footprint early = {0}, late = {0}, sum = {0};
    footprint_note(&early, 0, 3 * GIB);
    footprint_note(&early, 10 * NS_PER_S, 0);
    footprint_note(&late, 20 * NS_PER_S, 2 * GIB);
    footprint_note(&late, 600 * NS_PER_S, 0);
    footprint_add(&sum, &early);
    footprint_add(&sum, &late);
    assert_int_equal(footprint_peak(&sum), 3 * GIB);
}

static void a_sum_is_between_the_true_peak_and_the_sum_of_peaks(void **state)
{
    (void)state;
    for (unsigned seed = 1; seed <= ROUNDS; seed++) {
        unsigned random = seed;
        struct footprint each[PROCESSES] = {0}, sum = {0};
        uint64_t now[PROCESSES] = {0}, peaks[PROCESSES] = {0};
        uint64_t t_ns = 0, total = 0, true_peak = 0, sum_of_peaks = 0;
        for (int note = 0; note < NOTES; note++) {
            int process = rand_r(&random) % PROCESSES;
            t_ns += (uint64_t)rand_r(&random) >> (seed % 31);
            total -= now[process];
            now[process] = (uint64_t)rand_r(&random);
            total += now[process];
            true_peak = max_u64(true_peak, total);
            peaks[process] = max_u64(peaks[process], now[process]);
            footprint_note(&each[process], t_ns, now[process]);
        }
        for (int process = 0; process < PROCESSES; process++) {
            footprint_note(&each[process], t_ns, now[process]);
            assert_int_equal(footprint_peak(&each[process]), peaks[process]);
            footprint_add(&sum, &each[process]);
            sum_of_peaks += peaks[process];
        }
        assert_in_range(footprint_peak(&sum), true_peak, sum_of_peaks);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(processes_that_take_turns_do_not_add_up),
        cmocka_unit_test(a_sum_is_between_the_true_peak_and_the_sum_of_peaks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
