/* The export for PyTorch's memory_viz: chooses a process and a kind of memory, and records the
 * window for snapshot_pickle.h. */
#include "base/log.h"
#include "tools/analysis/ranks.h"
#include "tools/export/export.h"
#include "tools/export/snapshot_pickle.h"

struct recorder {
    const struct export *export;
    FILE *file;
    struct reading *reading;
    struct recording recording;
    bool has_written;
};

static void record(struct recorder *recorder, enum action action, const struct account *account,
                   const struct life *life, uint64_t t_ns)
{
    if (export_now(recorder->reading) >= recorder->export->from_ns)
        *(struct entry *)tape_append(&recorder->recording.entries) =
            (struct entry){*life, t_ns, account->index, action};
}

static void record_beginning(void *recorder, const struct account *account, const struct life *life,
                             uint64_t t_ns)
{
    record(recorder, BEGAN, account, life, t_ns);
}

static void record_ending(void *recorder, const struct account *account, const struct life *life,
                          uint64_t t_ns)
{
    record(recorder, ENDED, account, life, t_ns);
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
    struct recorder *recorder = context;
    struct recording *recording = &recorder->recording;
    recorder->reading = reading;
    *recording = (struct recording){
        TAPE_OF(struct entry),
        {.began = record_beginning, .ended = record_ending, .context = recorder}};
    struct item item;
    for (enum item_kind kind; (kind = export_next(recorder->export, reading, &item)) > ITEM_END;) {
        lifetimes_observe(&recording->lives, &reading->trace, kind, &item);
        const struct event *event = &item.event;
        if (kind == ITEM_EVENT && event->kind == EVENT_OOM)
            record(recorder, REFUSED, item.change.account,
                   &(struct life){event->block, event->size, .stack = event->stack}, event->t_ns);
    }
    const struct account *main = choose_memory(reading->trace.ledger);
    if (main)
        snapshot_write(recorder->file, reading, recording, main, recorder->export->native);
    recorder->has_written = main;
    lifetimes_clear(&recording->lives);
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
    struct recorder recorder = {export, .file = file};
    size_t index = 0;
    if ((export->run->processes.count > 1 && !choose_process(export->run, &index)) ||
        !run_analyse_one(export->run, index, export_process, &recorder))
        return false;
    if (!recorder.has_written)
        log_error("%s allocated nothing%s, so it has no snapshot; `mempool stats` lists the run's "
                  "processes",
                  export->run->processes.items[index].label,
                  export->to_ns == UINT64_MAX ? "" : " before --to");
    return recorder.has_written;
}
