/* Folded stacks, as flame-graph tools read them: "outer;inner bytes", one stack a line. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "tools/analysis/by_line.h"
#include "tools/analysis/stack_amounts.h"
#include "tools/export/export.h"
#include "tools/output/text.h"
#include "trace/oom_report.h"

struct folding {
    const struct export *export;
    FILE *file;
    bool saw_failure;
};

/* The format has no quoting, so a name can't keep its semicolons or line breaks. */
static void put_frame(FILE *file, const char *name, char after)
{
    char *safe = text_safe(name);
    for (const char *at = safe; *at; at++)
        putc(*at == ';' ? ',' : *at, file);
    putc(after, file);
    free(safe);
}

/* Frees the amounts. */
static void put_stacks(const struct folding *folding, struct reading *reading,
                       const struct account *account, stack_amounts amounts)
{
    FOR_EACH (entry, &amounts) {
        if (folding->export->run->processes.count > 1)
            put_frame(folding->file, reading->process->label, ';');
        put_frame(folding->file, place_of(account).title.text, ';');
        line_list frames = frames_to_show(reading, entry->stack, folding->export->native);
        for (size_t depth = frames.count; depth-- > 0;)
            put_frame(folding->file, frames.items[depth]->name, depth ? ';' : ' ');
        fprintf(folding->file, "%" PRIu64 "\n", entry->amount.bytes);
        free(frames.items);
    }
    free(amounts.items);
}

static void fold_failure(struct reading *reading, void *context)
{
    struct folding *folding = context;
    const struct trace *trace = &reading->trace;
    struct oom_report report = {0};
    struct item item;
    for (enum item_kind kind; (kind = reading_next(reading, &item)) > ITEM_END;)
        if (kind == ITEM_EVENT && item.event.kind == EVENT_OOM)
            oom_report_observe(&report, trace->ledger, &trace->catalog, &item.event);

    if (report.cause != CAUSE_NONE) {
        stack_amounts amounts = {0};
        for (size_t i = 0; i < report.holder_count; i++)
            *ARRAY_PUSH(&amounts) =
                (struct stack_amount){report.holders[i].stack, report.holders[i].live};
        stack_amounts_rank(&amounts);
        put_stacks(folding, reading,
                   ledger_account(trace->ledger, report.request.device, report.request.memory),
                   amounts);
        folding->saw_failure = true;
    }
    oom_report_clear(&report);
}

static void fold_ledger(struct reading *reading, void *context)
{
    static const enum stack_measure measures[] = {
        [FOLD_PEAK] = STACKS_AT_PEAK, [FOLD_END] = STACKS_NOW, [FOLD_ALLOCATED] = STACKS_ALLOCATED};
    const struct folding *folding = context;
    reading_finish(reading);
    const struct ledger *ledger = reading->trace.ledger;
    for (uint32_t i = 0; i < ledger->account_count; i++)
        put_stacks(
            folding, reading, ledger->accounts[i],
            stack_amounts_of(ledger, ledger->accounts[i], measures[folding->export->measure]));
}

bool export_folded(FILE *file, void *export)
{
    struct folding folding = {export, file, false};
    bool at_failure = folding.export->measure == FOLD_FAILURE;
    if (!run_analyse_in_order(folding.export->run, at_failure ? fold_failure : fold_ledger,
                              &folding))
        return false;
    if (at_failure && !folding.saw_failure)
        log_error("no request failed in this run; leave out --measure to export the peak");
    return !at_failure || folding.saw_failure;
}
