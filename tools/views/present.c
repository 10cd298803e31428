#include "tools/views/present.h"

int present_stats(const struct invocation *invocation, uint64_t stack_count, const uint64_t *at_ns,
                  show_stats_fn *show)
{
    struct run run;
    if (!run_choose(&run, invocation))
        return STATUS_BAD_INPUT;
    int status = STATUS_BAD_INPUT;
    struct run_stats stats;
    if (at_ns ? stats_compute_at(&stats, &run, stack_count, *at_ns)
              : stats_compute(&stats, &run, stack_count)) {
        struct ranks ranks = ranks_compare(&stats);
        status = show(&stats, &ranks, invocation);
        ranks_clear(&ranks);
    }
    stats_clear(&stats);
    run_clear(&run);
    return status;
}
