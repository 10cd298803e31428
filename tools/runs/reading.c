#include "tools/runs/reading.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "tools/output/text.h"
#include "tools/runs/files.h"
#include "tools/runs/parallel.h"

#define NONE SIZE_MAX

/* One pass over a run. Of several bad traces the first is reported, so the message is
 * repeatable. */
struct parallel_pass {
    const struct run *run;
    analysis_fn *analyse;
    void *context;
    unsigned threads_each;

    pthread_mutex_t lock; /* for writing the fields below */
    atomic_size_t first_failed;
    struct read_error error;
    size_t first_unmatched;
    uint64_t unmatched;
};

static void close_reader(struct reading *reading)
{
    reader_close(reading->reader);
    reading->reader = NULL;
}

enum item_kind reading_next(struct reading *reading, struct item *item)
{
    if (!reading->reader)
        return reading->failed ? ITEM_ERROR : ITEM_END;
    enum item_kind kind = reader_next(reading->reader, item, &reading->error);
    if (kind <= ITEM_END) {
        reading->failed = kind == ITEM_ERROR;
        close_reader(reading);
    } else if (reading->observe) {
        reading->observe(reading->observer, reading, kind, item);
    }
    return kind;
}

void reading_finish(struct reading *reading)
{
    for (struct item item; reading_next(reading, &item) > ITEM_END;)
        continue;
}

static void begin_reading(struct reading *reading)
{
    reading->stack_lines = reading->frame_lines = reading->line_roles = ADDR_MAP_OF(void *);
    reading->reader =
        reader_open(reading->process->path, &reading->trace, reading->threads, &reading->error);
    reading->failed = !reading->reader;
    if (reading->failed) { /* an analysis still gets a valid, empty trace */
        reading->trace = (struct trace){.ledger = must(ledger_create())};
        must(catalog_set_process(&reading->trace.catalog, reading->process->info) ? reading : NULL);
    }
}

static void end_reading(struct reading *reading)
{
    close_reader(reading);
    trace_clear(&reading->trace);
    addr_map_clear(&reading->stack_lines);
    addr_map_clear(&reading->frame_lines);
    addr_map_clear(&reading->line_roles);
}

void reading_repeat(struct reading *first, analysis_fn *analyse, void *context)
{
    if (first->failed)
        return;
    struct reading again = {first->process, first->index, .threads = first->threads,
                            .library_lines = first->library_lines};
    begin_reading(&again);
    analyse(&again, context);
    first->failed = again.failed;
    first->error = again.error;
    end_reading(&again);
}

/* What the shim said that the traces lack. Each text is shown once, however many ranks have it and
 * however many passes the command makes. One pass runs at a time, and its lock guards these. */
enum { MAX_NOTICES = 32 };
static char *notices[MAX_NOTICES + 1];
static size_t notice_count, notices_shown;

char *const *notices_read(void)
{
    return notices;
}

static void collect_notices(const struct catalog *catalog)
{
    for (uint32_t id = 1; id <= catalog_last_id(catalog, TABLE_NOTICE); id++) {
        const struct named_text *notice = catalog_get(catalog, TABLE_NOTICE, id);
        bool is_new = *notice->text && notice_count < MAX_NOTICES;
        for (size_t i = 0; is_new && i < notice_count; i++)
            is_new = strcmp(notices[i], notice->text) != 0;
        if (is_new)
            notices[notice_count++] = must(strdup(notice->text));
    }
}

static void record_errors(struct parallel_pass *pass, const struct reading *reading)
{
    pthread_mutex_lock(&pass->lock);
    if (reading->failed && reading->index < pass->first_failed) {
        pass->first_failed = reading->index;
        pass->error = reading->error;
    }
    if (reading->trace.ledger->unmatched && reading->index < pass->first_unmatched) {
        pass->first_unmatched = reading->index;
        pass->unmatched = reading->trace.ledger->unmatched;
    }
    collect_notices(&reading->trace.catalog);
    pthread_mutex_unlock(&pass->lock);
}

static void analyse_process(size_t index, void *context)
{
    struct parallel_pass *pass = context;
    if (index > pass->first_failed)
        return;
    struct reading reading = {.process = &pass->run->processes.items[index],
                              .index = index,
                              .threads = pass->threads_each,
                              .library_lines = pass->run->library_lines};
    begin_reading(&reading);
    if (!reading.failed)
        pass->analyse(&reading, pass->context);
    record_errors(pass, &reading);
    end_reading(&reading);
}

static bool report_errors(const struct parallel_pass *pass)
{
    const struct process *processes = pass->run->processes.items;
    if (pass->first_failed != NONE) {
        log_read_error(&processes[pass->first_failed], &pass->error);
        return false;
    }
    while (notices_shown < notice_count)
        log_error("when this was recorded: %s", notices[notices_shown++]);
    static const char *warned_of; /* a command may make several passes */
    if (pass->first_unmatched == NONE || warned_of == processes[pass->first_unmatched].name)
        return true;
    warned_of = processes[pass->first_unmatched].name;
    log_error("%s: %s allocations and frees don't pair up; lines seem to be missing, so totals "
              "may be wrong",
              warned_of, format_count(pass->unmatched).text);
    return true;
}

static bool analyse_range(const struct run *run, size_t first, size_t count, bool in_parallel,
                          analysis_fn *analyse, void *context)
{
    struct parallel_pass pass = {
        .run = run,
        .analyse = analyse,
        .context = context,
        .threads_each = (unsigned)max_u64(core_count() / (in_parallel ? count : 1), 1),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .first_failed = NONE,
        .first_unmatched = NONE,
    };
    uint64_t total_bytes = 0;
    for (size_t i = first; i < first + count; i++)
        total_bytes += run->processes.items[i].file_bytes;

    progress_begin(total_bytes);
    if (in_parallel)
        parallel_for(count, analyse_process, &pass);
    else
        for (size_t i = first; i < first + count; i++)
            analyse_process(i, &pass);
    progress_end();
    return report_errors(&pass);
}

bool run_analyse(const struct run *run, analysis_fn *analyse, void *context)
{
    return analyse_range(run, 0, run->processes.count, true, analyse, context);
}

bool run_analyse_in_order(const struct run *run, analysis_fn *analyse, void *context)
{
    return analyse_range(run, 0, run->processes.count, false, analyse, context);
}

bool run_analyse_one(const struct run *run, size_t index, analysis_fn *analyse, void *context)
{
    return analyse_range(run, index, 1, false, analyse, context);
}
