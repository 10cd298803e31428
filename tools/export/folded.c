/* Folded stacks, as flame-graph tools read them: "outer;inner bytes", one stack a line. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "tools/analysis/history/by_line.h"
#include "tools/analysis/last_failure.h"
#include "tools/analysis/stack_amounts.h"
#include "tools/export/export.h"
#include "tools/output/text.h"

struct folding {
    const struct export *export;
    FILE *file;
    bool saw_failure;
    struct addr_map names; /* of char *: each line's, as a frame */
};

/* The format has no quoting, so a name can't keep its semicolons or line breaks. */
static char *as_frame(const char *name)
{
    char *safe = text_safe(name);
    for (char *at = safe; (at = strchr(at, ';'));)
        *at = ',';
    return safe;
}

static const char *frame_of(struct folding *folding, const struct line *line)
{
    char **known = must(addr_map_put(&folding->names, (uintptr_t)line));
    if (!*known)
        *known = as_frame(line->name);
    return *known;
}

/* Frees the amounts. */
static void put_stacks(struct folding *folding, struct reading *reading,
                       const struct account *account, stack_amounts amounts)
{
    char *process = as_frame(reading->process->label);
    FOR_EACH (entry, &amounts) {
        if (folding->export->run->processes.count > 1)
            fprintf(folding->file, "%s;", process);
        fputs(place_of(account).title.text, folding->file);
        line_list frames = frames_to_show(reading, entry->stack, folding->export->native);
        for (size_t depth = frames.count; depth-- > 0;) {
            putc_unlocked(';', folding->file);
            fputs_unlocked(frame_of(folding, frames.items[depth]), folding->file);
        }
        fprintf(folding->file, " %" PRIu64 "\n", entry->amount.bytes);
        free(frames.items);
    }
    free(process);
    free(amounts.items);
}

static void fold_failure(struct reading *reading, void *context)
{
    struct folding *folding = context;
    const struct trace *trace = &reading->trace;
    struct last_failure last = {0};
    struct item item;
    for (enum item_kind kind; (kind = reading_next(reading, &item)) > ITEM_END;)
        last_failure_observe(&last, trace, kind, &item);
    struct oom_report report = last_failure_conclude(&last, reading);
    if (report.cause != CAUSE_NONE) {
        stack_amounts amounts = {0};
        for (size_t i = 0; i < report.live_site_count; i++)
            *ARRAY_PUSH(&amounts) =
                (struct stack_amount){report.live_sites[i].stack, report.live_sites[i].live};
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
    struct folding *folding = context;
    reading_finish(reading);
    const struct ledger *ledger = reading->trace.ledger;
    for (uint32_t i = 0; i < ledger->account_count; i++)
        put_stacks(
            folding, reading, ledger->accounts[i],
            stack_amounts_of(ledger, ledger->accounts[i], measures[folding->export->measure]));
}

bool export_folded(FILE *file, void *export)
{
    struct folding folding = {export, file, .names = ADDR_MAP_OF(char *)};
    bool at_failure = folding.export->measure == FOLD_FAILURE;
    bool read = run_analyse_in_order(folding.export->run, at_failure ? fold_failure : fold_ledger,
                                     &folding);
    export_free_names(&folding.names);
    if (!read)
        return false;
    if (at_failure && !folding.saw_failure)
        log_error("no request failed in this run; leave out --measure to export the peak");
    return !at_failure || folding.saw_failure;
}
