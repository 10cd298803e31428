#include "trace/record/exit_report.h"

#include "base/log.h"
#include "base/units.h"
#include "trace/catalog.h"
#include "trace/file/path.h"
#include "trace/format/format.h"

static bool parent_prints;

/* Device memory if there was any, and of that the device with the highest peak. */
static const struct account *leading_account(const struct ledger *ledger)
{
    const struct account *best = NULL;
    for (uint32_t i = 0; i < ledger->account_count; i++) {
        const struct account *each = ledger->accounts[i];
        uint64_t peak = account_peak(each, LEVEL_LIVE);
        if ((peak || each->peaks[LEVEL_PROCESS].code_bytes) &&
            (!best || each->memory < best->memory ||
             (each->memory == best->memory && peak > account_peak(best, LEVEL_LIVE))))
            best = each;
    }
    return best;
}

static void print_path(const struct ledger *ledger, const char *path)
{
    const struct account *account = leading_account(ledger);
    if (account && account_peak(account, LEVEL_DRIVER))
        log_info(
            "%s of device memory in use at the peak, %s for the whole process; the trace is %s",
            format_size(account_main_peak(account)).text,
            format_size(account_peak(account, LEVEL_PROCESS)).text, path);
    else if (account)
        log_info("%s of %s memory in use at the peak; the trace is %s",
                 format_size(account_peak(account, account_main_level(account))).text,
                 memory_words[account->memory], path);
    else
        log_info("the trace is %s", path);
}

void exit_report_leave_to_parent(void)
{
    parent_prints = true;
}

void exit_report_print(const struct oom_report *report, const struct ledger *ledger,
                       const char *path, const struct process_end *end)
{
    path = path ? path_as_typed(path) : NULL;
    if (end->status != 0)
        oom_report_log(report, &process_catalog, end, path);
    bool leads = process_catalog.process->rank <= 0 && !parent_prints;
    if (path && (end->status != 0 || leads))
        print_path(ledger, path);
}
