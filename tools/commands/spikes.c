/* mempool spikes: which lines' temporaries raise the peak. */
#include "tools/analysis/groups/groupings.h"
#include "tools/command.h"
#include "tools/views/findings.h"
#include "tools/views/findings/each_process.h"

static bool shows_stacks;

static void find(struct reading *reading, struct history *history, void *result)
{
    *(struct spikes *)result = spikes_find(reading, history);
    if (shows_stacks)
        spikes_name_stacks(result, reading);
}

static void clear(void *result)
{
    spikes_clear(result);
}

static void print(const void *result, uint64_t top)
{
    print_spikes(result, top);
}

static json_t *json(const void *result, uint64_t top)
{
    return spikes_json(result, top);
}

static const struct account_spikes *first_with_spikes(const struct spikes *spikes)
{
    FOR_EACH (account, &spikes->accounts)
        if (account->lines.count && account->floor.step_bytes < account->high.step_bytes)
            return account;
    return NULL;
}

/* The process that goes highest is the one that runs out first. */
static double weight(const void *result)
{
    const struct account_spikes *account = first_with_spikes(result);
    return account ? (double)account->high.step_bytes : 0;
}

static char *brief(const void *result)
{
    const struct account_spikes *account = first_with_spikes(result);
    return must_format("%s of %s on %s: %s", format_size(leading_fall(account)).text,
                       format_size(account->high.step_bytes).text, account->place.title.text,
                       account->lines.items->line->name);
}

static int run(const struct invocation *invocation)
{
    return present_each_process(
        invocation, &(struct process_analysis){sizeof(struct spikes), find, clear, print, json,
                                               weight, brief, .shows_process_peak = true});
}

const struct command spikes_command = {
    .name = "spikes",
    .operands = "[TRACE...]",
    .summary = "which lines' temporaries raise the peak, and how much lower it would be",
    .description =
        "Ranks source lines by how far the highest step would fall without their short-lived "
        "blocks. The trace is replayed without them, so the fall that it gives is the real one: "
        "removing one peak may only uncover the next.\n"
        "Steps come from the program's marks, or else from the repeat in the trace.",
    .takes = TAKES_TRACES | TAKES_TOP | TAKES_JSON,
    .flags = (const struct flag[]){GROUPING_FLAG,
                                   {"stacks", 0, ARGUMENT_NONE, &shows_stacks,
                                    .help = "show each line's largest stack in full"},
                                   {0}},
    .run = run,
};
