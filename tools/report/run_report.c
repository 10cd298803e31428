#include "tools/report/run_report.h"

#include <stdlib.h>

struct report_pass {
    struct run_report *report;
    struct run_stats *stats;
    bool in_detail;
};

/* Whether an account has tensors is known only at the end, so both levels get a curve. */
struct curves {
    struct footprint live, used;
};

typedef ARRAY_OF(struct curves) curve_list; /* in the ledger's order */

static struct curves *curves_of(curve_list *curves, const struct account *account)
{
    while (curves->count <= account->index)
        (void)ARRAY_PUSH(curves);
    return &curves->items[account->index];
}

static void note_use(curve_list *curves, const struct reading *reading,
                     const struct account *account)
{
    struct curves *both = curves_of(curves, account);
    uint64_t t_ns = reading->process->offset_ns + reading->trace.ledger->t_ns;
    footprint_note(&both->live, t_ns, account->bytes[LEVEL_LIVE]);
    footprint_note(&both->used, t_ns, account->bytes[LEVEL_USED]);
}

static void note_all_use(curve_list *curves, const struct reading *reading)
{
    const struct ledger *ledger = reading->trace.ledger;
    for (uint32_t i = 0; i < ledger->account_count; i++)
        note_use(curves, reading, ledger->accounts[i]);
}

static void keep_main_curve(struct process_report *process, curve_list *curves,
                            const struct reading *reading)
{
    const struct account_stats *main = main_account(process->stats);
    if (!main)
        return;
    note_all_use(curves, reading);
    const struct account *account =
        ledger_account(reading->trace.ledger, main->device, main->memory);
    const struct curves *both = curves_of(curves, account);
    process->curve = account_main_level(account) == LEVEL_USED ? both->used : both->live;
    footprint_raise(&process->curve, reading->process->offset_ns + main->peak.t_ns,
                    main->used_bytes);
}

static void analyse(struct reading *reading, void *context)
{
    struct report_pass *pass = context;
    struct process_report *process = &pass->report->processes[reading->index];
    struct detail *detail = pass->in_detail ? detail_new() : NULL;
    curve_list curves = {0};
    stats_prepare(reading);
    struct item item;
    for (enum item_kind kind; (kind = reading_next(reading, &item)) > ITEM_END;) {
        stats_observe(pass->stats, reading, kind, &item);
        if (kind == ITEM_SUMMARY)
            note_all_use(&curves, reading);
        else if (item.change.sign)
            note_use(&curves, reading, item.change.account);
        if (detail)
            detail_observe(detail, &reading->trace, kind, &item);
    }
    if (detail)
        detail_add_categories(detail, reading);
    stats_conclude(pass->stats, reading);
    if (detail)
        detail_conclude(detail, reading);
    process->detail = detail;
    process->stats = &pass->stats->processes.items[reading->index];
    keep_main_curve(process, &curves, reading);
    free(curves.items);
}

/* The first to fail, each role's outlier and median, then the highest. May name one twice. */
typedef ARRAY_OF(const struct process_stats *) process_list;
static process_list processes_by_interest(const struct run_report *report)
{
    process_list list = {0};
    *ARRAY_PUSH(&list) = ranks_focus(&report->ranks, &report->stats);
    FOR_EACH (group, &report->ranks.groups) {
        if (group->outlier)
            *ARRAY_PUSH(&list) = group->outlier->process;
        if (group->typical)
            *ARRAY_PUSH(&list) = group->typical->process;
    }
    FOR_EACH (user, &report->ranks.by_peak)
        *ARRAY_PUSH(&list) = user->process;
    return list;
}

static bool reread_in_detail(struct run_report *report, const struct run *run)
{
    stats_begin(&report->reread, run);
    struct report_pass pass = {report, &report->reread, true};
    process_list list = processes_by_interest(report);
    bool read = true;
    for (size_t i = 0, done = 0; read && i < list.count && done < DETAILED_PROCESSES; i++) {
        size_t index = list.items[i] - report->stats.processes.items;
        if (report->processes[index].detail)
            continue;
        read = run_analyse_one(run, index, analyse, &pass);
        done++;
    }
    free(list.items);
    return read;
}

bool run_report_read(struct run_report *report, const struct run *run)
{
    *report = (struct run_report){.processes =
                                      must_calloc(run->processes.count, sizeof *report->processes)};
    stats_begin(&report->stats, run);
    struct report_pass pass = {report, &report->stats, run->processes.count <= DETAILED_PROCESSES};
    if (!run_analyse(run, analyse, &pass))
        return false;
    stats_combine(&report->stats);
    report->ranks = ranks_compare(&report->stats);
    return pass.in_detail || reread_in_detail(report, run);
}

void run_report_clear(struct run_report *report)
{
    for (size_t i = 0; i < report->stats.processes.count; i++)
        detail_free(report->processes[i].detail);
    free(report->processes);
    ranks_clear(&report->ranks);
    stats_clear(&report->reread);
    stats_clear(&report->stats);
}
