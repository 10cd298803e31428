/* mempool check: exits 1 when a budget is broken, for CI. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "tools/command.h"
#include "tools/views/compare/check.h"

static struct budgets budgets = {{NO_BUDGET, NO_BUDGET, NO_BUDGET, NO_BUDGET, NO_BUDGET},
                                 .memory = MEMORY_AUTO};
static const char *baseline_path, *rise_text;
static bool partial;

/* A bare "5" could mean percent or bytes, so only 0 may go without a unit. */
static bool parse_rise(const char *text)
{
    char *unit;
    double number = strtod(text, &unit);
    unit += strspn(unit, " ");
    budgets.bytes[BUDGET_RISE] = 0;
    if (unit != text && strcmp(unit, "%") == 0 && number >= 0 && isfinite(number)) {
        budgets.rise_share = number / 100;
        return true;
    }
    if ((*unit || number == 0) && parse_size(text, &budgets.bytes[BUDGET_RISE]))
        return true;
    log_error("--rise %s is not a rise; use a share such as 5%%, or a size such as 200M", text);
    return false;
}

static bool validate_budgets(void)
{
    if (rise_text && !baseline_path) {
        log_error("--rise needs --baseline TRACE to rise over");
        return false;
    }
    if (baseline_path && !parse_rise(rise_text ? rise_text : "0"))
        return false;
    for (int kind = 0; kind < BUDGET_KINDS; kind++)
        if (budgets.bytes[kind] != NO_BUDGET)
            return true;
    log_error(
        "there is no budget to check; give --peak, --held, --process, --growth or --baseline");
    return false;
}

static enum exit_status status_of(const struct check *found)
{
    if (found->profile.compared.stats.run->outdated_by)
        return STATUS_BAD_INPUT;
    FOR_EACH (result, &found->results)
        if (is_broken(result))
            return STATUS_FAILED_CHECK;
    bool can_tell =
        partial ? !doubts_include(&found->doubts, DOUBT_UNANSWERABLE) : !found->doubts.count;
    return can_tell ? STATUS_OK : STATUS_BAD_INPUT;
}

static int show(const struct check *found, const struct invocation *invocation)
{
    enum exit_status status = status_of(found);
    if (status == STATUS_BAD_INPUT)
        log_doubts(found);
    else if (invocation->json)
        print_check_json(found, status == STATUS_OK, invocation->top);
    else
        print_check(found, invocation->top);
    return status;
}

/* The newest run in the baseline's folder may be the one to check, and would always pass. */
static bool is_own_baseline(const struct run *run)
{
    if (!budgets.baseline)
        return false;
    const struct process *ours = run->processes.items, *theirs = budgets.baseline->processes.items;
    struct stat our_file, their_file;
    bool is_same = !theirs->was_named && stat(ours->path, &our_file) == 0 &&
                   stat(theirs->path, &their_file) == 0 && our_file.st_dev == their_file.st_dev &&
                   our_file.st_ino == their_file.st_ino;
    if (is_same)
        log_error("the newest run in %s is the one to check; give --baseline an earlier run's "
                  "trace, or a folder of its own",
                  baseline_path);
    return is_same;
}

static int check(const struct invocation *invocation)
{
    struct run run;
    if (!run_choose(&run, invocation))
        return STATUS_BAD_INPUT;
    if (is_own_baseline(&run)) {
        run_clear(&run);
        return STATUS_BAD_INPUT;
    }
    struct check found;
    int status =
        budgets_check(&found, &budgets, &run) ? show(&found, invocation) : STATUS_BAD_INPUT;
    check_clear(&found);
    run_clear(&run);
    return status;
}

static int run(const struct invocation *invocation)
{
    static struct run baseline;
    if (!validate_budgets())
        return STATUS_BAD_INPUT;
    if (!baseline_path)
        return check(invocation);
    if (!run_choose_from(&baseline, baseline_path, invocation))
        return STATUS_BAD_INPUT;
    budgets.baseline = &baseline;
    int status = check(invocation);
    run_clear(&baseline);
    return status;
}

static const struct flag flags[] = {
    {"peak", 0, ARGUMENT_SIZE, &budgets.bytes[BUDGET_PEAK],
     .help = "most that may be in use: tensors where they are known, and other live blocks"},
    {"held", 0, ARGUMENT_SIZE, &budgets.bytes[BUDGET_HELD],
     .help = "most that may be held from the driver, caches included"},
    {"process", 0, ARGUMENT_SIZE, &budgets.bytes[BUDGET_PROCESS],
     .help = "most that a process may take of a device, as nvidia-smi counts it"},
    {"growth", 0, ARGUMENT_SIZE, &budgets.bytes[BUDGET_GROWTH],
     .help = "most that leaks may add in a step"},
    {"baseline", 0, ARGUMENT_PATH, &baseline_path,
     .help = "an earlier run, whose peak is the budget"},
    {"rise", 0, ARGUMENT_TEXT, &rise_text,
     .help = "how far the peak may rise over the baseline's, as in 5% or 200M; default 0"},
    {"memory", 0, ARGUMENT_WORD, &budgets.memory,
     "which memory the budgets are for; auto is device and managed memory, and all for --growth",
     (const char *const[]){"device", "pinned", "managed", "host", "auto", NULL}},
    {"partial", 0, ARGUMENT_NONE, &partial,
     .help = "judge a run that was killed, is still going or is cut short, as far as it goes"},
    {0},
};

const struct command check_command = {
    .name = "check",
    .operands = "[TRACE...]",
    .summary = "exit 1 when a budget is broken, for CI",
    .description = "Holds every device of every process to the budgets that are given, and names "
                   "the lines to blame for each that is broken.\n"
                   "Exits 0 if all hold, 1 if one is broken, and 2 if the trace can't tell, as "
                   "when a process was killed or its trace is cut short.",
    .takes = TAKES_TRACES | TAKES_TOP | TAKES_JSON,
    .flags = flags,
    .run = run,
};
