/* The export for PyTorch's memory_viz: chooses a process and a kind of memory, and collects the
 * allocations and frees in the time window for snapshot_pickle.h. */
#include "base/log.h"
#include "tools/analysis/ranks.h"
#include "tools/export/export.h"
#include "tools/export/snapshot_pickle.h"

struct exporter {
    const struct export *export;
    FILE *file;
    struct reading *reading;
    struct snapshot_recording recording;
    bool has_written;
};

static void record(struct exporter *exporter, enum action action, const struct account *account,
                   const struct lifetime *lifetime, uint64_t t_ns)
{
    if (export_now(exporter->reading) >= exporter->export->from_ns)
        *(struct snapshot_entry *)tape_append(&exporter->recording.entries) =
            (struct snapshot_entry){*lifetime, t_ns, account->index, action};
}

static void record_beginning(void *exporter, const struct account *account,
                             const struct lifetime *lifetime, uint64_t t_ns)
{
    record(exporter, ALLOCATED, account, lifetime, t_ns);
}

static void record_ending(void *exporter, const struct account *account,
                          const struct lifetime *lifetime, uint64_t t_ns)
{
    record(exporter, FREED, account, lifetime, t_ns);
}

/* A device if any is used, or else the memory that is used most. NULL if none is. */
static const struct account *choose_memory(const struct ledger *ledger)
{
    const struct account *most = NULL;
    for (uint32_t i = 0; i < ledger->account_count; i++) {
        const struct account *account = ledger->accounts[i];
        if (account->memory == MEMORY_DEVICE && account_main_peak(account))
            return account;
        if (account_main_peak(account) > (most ? account_main_peak(most) : 0))
            most = account;
    }
    return most;
}

static void export_process(struct reading *reading, void *context)
{
    struct exporter *exporter = context;
    struct snapshot_recording *recording = &exporter->recording;
    exporter->reading = reading;
    *recording = (struct snapshot_recording){
        TAPE_OF(struct snapshot_entry),
        {.began = record_beginning, .ended = record_ending, .context = exporter}};
    struct item item;
    for (enum item_kind kind; (kind = export_next(exporter->export, reading, &item)) > ITEM_END;) {
        lifetimes_observe(&recording->lifetimes, &reading->trace, kind, &item);
        const struct event *event = &item.event;
        if (kind == ITEM_EVENT && event->kind == EVENT_OOM)
            record(exporter, OUT_OF_MEMORY, item.change.account,
                   &(struct lifetime){event->block, event->size, .stack = event->stack},
                   event->t_ns);
    }
    const struct account *main = choose_memory(reading->trace.ledger);
    if (main)
        snapshot_write(exporter->file, reading, recording, main, exporter->export->native);
    exporter->has_written = main;
    lifetimes_clear(&recording->lifetimes);
    tape_clear(&recording->entries);
    export_note_gaps(reading);
}

static bool choose_process(const struct run *run, size_t *index)
{
    struct compared_run compared = {0};
    bool read = ranks_compare_beside(&compared, run, NULL, NULL);
    if (read) {
        *index = ranks_focus(&compared.ranks, &compared.stats) - compared.stats.processes.items;
        log_info("a snapshot has one process: this is %s; --rank or --pid picks another",
                 run->processes.items[*index].label);
    }
    compared_run_clear(&compared);
    return read;
}

bool export_snapshot(FILE *file, void *context)
{
    const struct export *export = context;
    struct exporter exporter = {export, .file = file};
    size_t index = 0;
    if ((export->run->processes.count > 1 && !choose_process(export->run, &index)) ||
        !run_analyse_one(export->run, index, export_process, &exporter))
        return false;
    if (!exporter.has_written)
        log_error("%s allocated nothing%s, so it has no snapshot; `mempool stats` lists the run's "
                  "processes",
                  export->run->processes.items[index].label,
                  export->to_ns == UINT64_MAX ? "" : " before --to");
    return exporter.has_written;
}
