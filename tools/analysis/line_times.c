#include "tools/analysis/line_times.h"

#include <string.h>

line_times times_by_line(struct reading *reading)
{
    const struct ledger *ledger = reading->trace.ledger;
    line_times times = {0};
    FOR_EACH_SITE (site, ledger) {
        const struct tally *tally = &site->tally;
        /* The driver's time is inside that of the program's calls. */
        if (site->level == LEVEL_LIVE && tally->dur_ns)
            *ARRAY_PUSH(&times) =
                (struct line_time){split_line_of(reading, site->stack), tally->dur_ns,
                                   tally->wait_ns, tally->allocs + tally->timed_frees};
    }
    line_times_rank(&times);
    return times;
}

static int by_time_then_name(const void *a, const void *b)
{
    const struct line_time *x = a, *y = b;
    return x->dur_ns != y->dur_ns ? LARGER_FIRST(x->dur_ns, y->dur_ns)
                                  : strverscmp(x->line->name, y->line->name);
}

void line_times_rank(line_times *times)
{
    struct addr_map sums = ADDR_MAP_OF(struct line_time);
    FOR_EACH (time, times) {
        struct line_time *sum = must(addr_map_put(&sums, (uintptr_t)time->line));
        *sum = (struct line_time){time->line, sum->dur_ns + time->dur_ns,
                                  sum->wait_ns + time->wait_ns, sum->calls + time->calls};
    }
    times->count = 0;
    size_t cursor = 0;
    for (const struct line_time *sum; (sum = addr_map_next(&sums, &cursor));)
        *ARRAY_PUSH(times) = *sum;
    addr_map_clear(&sums);
    ARRAY_SORT(times, by_time_then_name);
}
