/* mempool leaks: what grows, from step to step or over time. */
#include <stdlib.h>

#include "tools/analysis/groups/groupings.h"
#include "tools/command.h"
#include "tools/views/findings.h"
#include "tools/views/findings/each_process.h"

static bool shows_stacks;

static void find(struct reading *reading, struct history *history, void *result)
{
    *(struct leaks *)result = leaks_find(reading, history, shows_stacks);
}

static void clear(void *result)
{
    leaks_clear(result);
}

static void print(const void *result, uint64_t top)
{
    print_leaks(result, top, shows_stacks);
}

static json_t *json(const void *result, uint64_t top)
{
    return leaks_json(result, top, shows_stacks);
}

static const struct account_leaks *fastest(const struct leaks *leaks)
{
    const struct account_leaks *best = leaks->accounts.items;
    FOR_EACH (account, &leaks->accounts)
        if (account->growth.per_second > best->growth.per_second)
            best = account;
    return best;
}

/* A leak outweighs a doubt, and that outweighs growth that is freed again. */
static double weight(const void *result)
{
    const struct leaks *leaks = result;
    if (leaks->verdict == VERDICT_GROWS)
        return 3 + fastest(leaks)->growth.per_second;
    return leaks->verdict == VERDICT_UNKNOWN ? 2 : leaks->accounts.count > 0;
}

static char *brief(const void *result)
{
    if (((const struct leaks *)result)->verdict == VERDICT_UNKNOWN)
        return verdict_sentence(result);
    const struct account_leaks *account = fastest(result);
    if (!account->lines.count)
        return must_format("freed in bursts on %s: %s", account->place.title.text,
                           account->sawtooths.items->line->name);
    char *growth = growth_phrase(account->growth);
    char *words = must_format("%s on %s: %s", growth, account->place.title.text,
                              account->lines.items->line->name);
    free(growth);
    return words;
}

static int run(const struct invocation *invocation)
{
    return present_each_process(
        invocation, &(struct process_analysis){sizeof(struct leaks), find, clear, print, json,
                                               weight, .brief = brief, .shows_holders = true});
}

static const struct flag flags[] = {
    GROUPING_FLAG,
    {"stacks", 0, ARGUMENT_NONE, &shows_stacks, .help = "show each line's largest stack in full"},
    {0},
};

const struct command leaks_command = {
    .name = "leaks",
    .operands = "[TRACE...]",
    .summary = "what grows, from step to step or over time",
    .description =
        "Names the lines that keep adding memory, with the rate and how long the device has left: "
        "tensors and blocks, a framework's cache, the driver's own memory, and what only NVML "
        "sees. "
        "Set-up and caches that level off are not leaks. Where the trace can't tell, it says why.\n"
        "It needs no step marks, and works on the summaries of a long run. It exits 0 whatever it "
        "finds; `mempool check --growth` is for CI.",
    .takes = TAKES_TRACES | TAKES_TOP | TAKES_JSON,
    .flags = flags,
    .run = run,
};
