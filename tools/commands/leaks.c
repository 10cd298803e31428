/* mempool leaks: what grows, from step to step or over time. */
#include <stdlib.h>

#include "tools/command.h"
#include "tools/views/each_process.h"
#include "tools/views/findings.h"

static void find(struct reading *reading, struct history *history, void *result)
{
    *(struct leaks *)result = leaks_find(reading, history);
}

static void clear(void *result)
{
    leaks_clear(result);
}

static void print(const void *result, uint64_t top)
{
    print_leaks(result, top);
}

static json_t *json(const void *result, uint64_t top)
{
    return leaks_json(result, top);
}

static const struct account_leaks *fastest(const struct leaks *leaks)
{
    const struct account_leaks *best = leaks->accounts.items;
    FOR_EACH (account, &leaks->accounts)
        if (account->growth.per_second > best->growth.per_second)
            best = account;
    return best;
}

/* Any leak outweighs growth that is freed again. */
static double weight(const void *result)
{
    const struct account_leaks *account = fastest(result);
    return !account ? 0 : account->lines.count ? 2 + account->growth.per_second : 1;
}

static char *brief(const void *result)
{
    const struct account_leaks *account = fastest(result);
    if (!account->lines.count)
        return must_format("freed in bursts on %s: %s", account->place.title.text,
                           account->piles.items->line->name);
    char *growth = growth_phrase(account->growth);
    char *words = must_format("%s on %s: %s", growth, account->place.title.text,
                              account->lines.items->line->name);
    free(growth);
    return words;
}

static int run(const struct invocation *invocation)
{
    return present_each_process(
        invocation,
        &(struct process_analysis){sizeof(struct leaks), find, clear, print, json, weight, .brief = brief});
}

const struct command leaks_command = {
    .name = "leaks",
    .operands = "[TRACE...]",
    .summary = "what grows, from step to step or over time",
    .description =
        "Names the source lines whose live bytes keep growing, with the rate and how long the "
        "device has left. Weights, optimizer state, caches that level off and the key-value "
        "cache of one generation are not leaks. It "
        "recognises a retained autograd graph, and growth that is freed in bursts.\n"
        "It works from step to step, over time for a program without steps, and on the summaries "
        "of a long run. It exits 0 whatever it finds; `mempool check --growth` is for CI.",
    .takes = TAKES_TRACES | TAKES_TOP | TAKES_JSON,
    .run = run,
};
