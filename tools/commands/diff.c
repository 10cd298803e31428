/* mempool diff: two runs, side by side. */
#include "tools/views/compare/diff.h"
#include "base/log.h"
#include "tools/analysis/groups/groupings.h"
#include "tools/command.h"
#include "tools/views/json.h"
#include "tools/views/text.h"

static void note_failure(const struct profile *profile, const char *side)
{
    if (profile->compared.ranks.first_to_fail)
        log_error("the run %s ran out of memory, so it needs more than its peak shows", side);
}

static void show(const struct profile *before, const struct profile *after,
                 const struct invocation *invocation)
{
    note_failure(before, "before");
    note_failure(after, "after");
    place_changes changes = diff_places(before, after);
    if (invocation->json) {
        json_t *object = diff_json(&changes, invocation->top);
        json_put(object, "ranks_before", ranks_json(&before->compared.ranks, invocation->top));
        json_put(object, "ranks_after", ranks_json(&after->compared.ranks, invocation->top));
        json_print(object);
    } else {
        print_diff(&changes, invocation->top);
        print_roles(&before->compared, "Peaks by role, before:", invocation->top);
        print_roles(&after->compared, "Peaks by role, after:", invocation->top);
    }
    place_changes_clear(&changes);
}

static int compare(const struct run *before_run, const struct run *after_run,
                   const struct invocation *invocation)
{
    struct profile before = EMPTY_PROFILE, after = EMPTY_PROFILE;
    bool readable = profile_read(&before, before_run, NULL, NULL) &&
                    profile_read(&after, after_run, NULL, NULL);
    if (readable)
        show(&before, &after, invocation);
    profile_clear(&before);
    profile_clear(&after);
    return readable ? STATUS_OK : STATUS_BAD_INPUT;
}

static int run(const struct invocation *invocation)
{
    if (invocation->operand_count != 2) {
        log_error("diff takes two traces or folders: mempool diff BEFORE AFTER");
        return STATUS_BAD_INPUT;
    }
    struct run before, after;
    int status = STATUS_BAD_INPUT;
    if (!run_choose_from(&before, invocation->operands[0], invocation))
        return status;
    if (run_choose_from(&after, invocation->operands[1], invocation)) {
        status = compare(&before, &after, invocation);
        run_clear(&after);
    }
    run_clear(&before);
    return status;
}

const struct command diff_command = {
    .name = "diff",
    .operands = "BEFORE AFTER",
    .summary = "before and after, side by side",
    .description = "Compares two runs: the peak, and the count and the smallest, largest and mean "
                   "size of allocations, for each device and for each line that changed.\n"
                   "Over several processes, counts add up and peaks are the largest.",
    .takes = TAKES_TRACES | TAKES_TOP | TAKES_JSON,
    .flags = (const struct flag[]){GROUPING_FLAG, {0}},
    .run = run,
};
