#include "trace/record/writer.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/watchdog.h"
#include "trace/file/path.h"
#include "trace/live/figures.h"
#include "trace/oom/watch.h"
#include "trace/record/exit_report.h"
#include "trace/record/journal.h"
#include "trace/record/output.h"
#include "trace/record/profiler/audit.h"
#include "trace/record/refresh.h"

enum {
    SLICE_EVENTS = 1024, /* between checks of the output; their text fits the CPU cache */
    MAX_POLLS_AT_EXIT = 200,
    NOT_FINISHING = -1,
};

#define IDLE_NS (40 * NS_PER_MS) /* a killed process may lose 100 ms, writing included */
#define BUSY_NS (5 * NS_PER_MS)
#define POLL_NS NS_PER_MS
#define SUBMIT_BYTES (256 * KIB)
#define CALLER_TIMEOUT_NS (950 * NS_PER_MS)

struct writer {
    struct ring *ring;
    uint64_t start_ns;
    uint64_t position; /* of the next event to process */
    struct journal journal;
    struct output output;
    struct refresh refresh;
    struct oom_watch oom;
    struct live_watch live;
    struct audit audit;
    bool audits;

    /* Shared with callers. */
    _Atomic int finish_status;
    atomic_bool is_exiting;
    atomic_bool finished;
    _Atomic uint64_t replied; /* every command before this ring position is done */
    _Atomic pid_t tid;
    struct eventcount reply;
    struct published_totals totals;
    struct live_figures *_Atomic figures; /* the last that were made, until they are taken */
};

static uint64_t trace_now_ns(const struct writer *writer)
{
    return max_u64(clock_now_ns() - writer->start_ns, writer->journal.ledger->t_ns);
}

static void check_file(struct writer *writer)
{
    const char *failure = output_failure(&writer->output);
    if (!failure || writer->journal.disabled)
        return;
    writer->journal.disabled = true;
    log_error("can't write the trace %s: %s; the run goes on without it",
              path_as_typed(writer->output.path), failure);
}

/* While the program runs, storage that is merely very slow counts as stalled too. */
static uint64_t storage_deadline_ns(void)
{
    return clock_now_ns() + OUTPUT_STALL_NS;
}

static void flush_output(struct writer *writer)
{
    struct output *output = &writer->output;
    output->heartbeat_ns = clock_coarse_ns();
    bool stalled = journal_has_reason(&writer->journal, GAP_STALL);
    if (!stalled && output->text.size >= OUTPUT_BACKLOG_BYTES &&
        !output_make_room(output, storage_deadline_ns()))
        journal_set_reason(&writer->journal, GAP_STALL, true, 0);
    else if (output->text.size >= SUBMIT_BYTES && !writer->finished)
        output_submit(output);
    if (stalled && output_is_drained(output))
        journal_set_reason(&writer->journal, GAP_STALL, false, 0);
    check_file(writer);
}

static void run_command(struct writer *writer, const struct event *request)
{
    if (request->kind == COMMAND_FLUSH) {
        if (!journal_has_reason(&writer->journal, GAP_STALL))
            output_sync(&writer->output, storage_deadline_ns());
        check_file(writer);
    } else if (request->kind == COMMAND_TOTALS) {
        totals_publish(&writer->totals, writer->journal.ledger);
    } else if (request->kind == COMMAND_FIGURES) {
        struct live_figures *figures =
            live_figures_of(&writer->live, &writer->oom, writer->journal.ledger, &process_catalog,
                            request->device, request->t_ns);
        if (figures)
            writer_copy_path(writer, figures->totals.trace_path);
        free(atomic_exchange(&writer->figures, figures));
    } else {
        journal_set_reason(&writer->journal, GAP_PAUSE, request->kind == COMMAND_PAUSE,
                           request->t_ns);
    }
    writer->replied = writer->position + 1;
    eventcount_signal(&writer->reply);
}

static void process_event(struct writer *writer, struct event event)
{
    event.t_ns = minus_or_zero(event.t_ns, writer->start_ns);
    if (UNLIKELY(event.kind >= EVENT_KINDS)) {
        run_command(writer, &event);
        return;
    }
    if (UNLIKELY(writer->audits)) {
        audit_observe(&writer->audit, &event);
        if (event.kind == EVENT_MISSED)
            return; /* a CUPTI record, which a later event may still match */
    }
    journal_event(&writer->journal, &event);
    oom_watch_event(&writer->oom, writer->journal.ledger, &process_catalog, &event,
                    &writer->journal.change, true);
    if (writer->journal.change.sign < 0)
        floors_observe_free(&writer->live.floors, writer->journal.ledger, &writer->journal.change);
}

/* Waits for a thread that was preempted inside ring_put. At exit, it may be in the signal handler
 * that is ending the process and never finish, so this gives up and returns NULL. */
static const struct event *await_event(struct writer *writer)
{
    const struct event *event;
    for (int polls = 0; !(event = ring_peek(writer->ring, writer->position));) {
        if (writer->is_exiting) {
            if (++polls > MAX_POLLS_AT_EXIT)
                break;
            writer->output.heartbeat_ns = clock_coarse_ns(); /* or the caller may time out */
        }
        ring_release(writer->ring, writer->position);
        if (!writer->finished)
            output_submit(&writer->output);
        nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
    }
    return event;
}

static void drain_ring(struct writer *writer)
{
    uint64_t end = writer->ring->head;
    journal_write_catalog(&writer->journal);
    while (writer->position < end) {
        uint64_t slice_end = min_u64(end, writer->position + SLICE_EVENTS);
        for (; writer->position < slice_end; writer->position++) {
            const struct event *event = ring_peek(writer->ring, writer->position);
            if (LIKELY(event) || (event = await_event(writer)))
                process_event(writer, *event);
        }
        ring_release(writer->ring, writer->position);
        flush_output(writer);
    }
}

static void record_missed(struct writer *writer, uint64_t before_ns)
{
    for (struct event missed; audit_next_missed(&writer->audit, before_ns, &missed);)
        journal_event(&writer->journal, &missed);
}

static void finish(struct writer *writer)
{
    record_missed(writer, UINT64_MAX);
    struct process_end end = {
        .t_ns = trace_now_ns(writer),
        .audited = writer->audit.checked,
        .status = writer->finish_status,
    };
    journal_end(&writer->journal, &end);
    bool synced = output_finish(&writer->output);
    check_file(writer);
    if (!synced)
        log_error("the end of the trace %s is missing: its storage has stalled",
                  path_as_typed(writer->output.path));
    const char *path = synced && !writer->journal.disabled ? writer->output.file.path : NULL;
    exit_report_print(&writer->oom.report, writer->journal.ledger, path, &end);
    if (path) {
        refresh_finish(&writer->refresh, &end);
        refresh_abandon(&writer->refresh);
    }
    writer->finished = true;
    eventcount_signal(&writer->reply);
}

static void update_tail(struct writer *writer, uint64_t now_ns)
{
    struct text_buffer *text =
        journal_tail_is_due(&writer->journal, now_ns) ? output_tail(&writer->output) : NULL;
    if (text) {
        journal_tail(&writer->journal, text, now_ns);
        output_submit_tail(&writer->output);
    }
}

static void run_writer(void *argument)
{
    struct writer *writer = argument;
    uint64_t checked_ns = 0;
    watchdog_enrol(&writer->tid);
    for (;;) {
        uint32_t seen = eventcount_read(&writer->ring->work);
        bool finishing = writer->finish_status != NOT_FINISHING;
        uint64_t asked = writer->refresh.asked;
        bool refreshing = false;
        drain_ring(writer);
        if (finishing && !writer->finished)
            finish(writer);

        /* After the end line, write only while a caller waits, or exit could cut a line short. */
        uint64_t now_ns = trace_now_ns(writer);
        if (!writer->finished) {
            record_missed(writer, minus_or_zero(now_ns, AUDIT_GRACE_NS));
            flush_output(writer);
            journal_tick(&writer->journal, now_ns);
            live_tick(&writer->live, writer->journal.ledger, &process_catalog, now_ns);
            refreshing = refresh_poll(&writer->refresh, asked, now_ns);
            update_tail(writer, now_ns);
            output_submit(&writer->output);
        }
        if (now_ns - checked_ns >= NS_PER_S) {
            checked_ns = now_ns;
            thread_exit_if_orphaned();
        }
        bool waiting = refreshing || (writer->output.text.size > 0 && !writer->journal.disabled);
        eventcount_wait(&writer->ring->work, seen, waiting ? BUSY_NS : IDLE_NS);
    }
}

struct writer *writer_start(struct ring *ring, const struct options *options, const char *path,
                            uint64_t start_ns)
{
    struct writer *writer = calloc(1, sizeof *writer);
    struct ledger *ledger = writer ? ledger_create() : NULL;
    if (!ledger) {
        free(writer);
        return NULL;
    }
    writer->ring = ring;
    writer->oom.labeller = labeller_new();
    writer->start_ns = start_ns;
    writer->finish_status = NOT_FINISHING;
    writer->audit = audit_begin();
    writer->audits = options->audit == SWITCH_ON;
    writer->journal = (struct journal){
        .ledger = ledger,
        .catalog = &process_catalog,
        .text = &writer->output.text,
        .submitted_bytes = &writer->output.submitted_bytes,
        .limit_bytes = options->trace_limit_bytes,
    };
    writer->refresh.journal = &writer->journal;
    writer->refresh.output = &writer->output;
    window_init(&writer->journal.window, options->trace_limit_bytes);
    journal_begin(&writer->journal);
    journal_set_reason(&writer->journal, GAP_PAUSE, options->start == START_PAUSED, 0);

    if (!path_of_pending_run(options->trace, process_catalog.process->host,
                             writer->output.pending_run))
        *writer->output.pending_run = '\0';
    if (output_start(&writer->output, path) != 0) {
        free(writer->output.text.data);
        labeller_free(writer->oom.labeller);
        ledger_destroy(ledger);
        free(writer);
        return NULL;
    }
    return thread_start(run_writer, writer, "mempool-writer") == 0 ? writer : NULL;
}

/* The writer has its own timeouts for storage. This one is for when it is blocked on a lock that
 * the caller holds, as when the caller is a signal handler that interrupted malloc. */
static uint64_t caller_deadline_ns(const struct writer *writer, uint64_t asked_ns)
{
    const struct output *output = &writer->output;
    return max_u64(asked_ns, max_u64(output->heartbeat_ns, output->progress_ns)) +
           CALLER_TIMEOUT_NS;
}

static bool run_in_order(struct writer *writer, struct event command)
{
    command.t_ns = clock_now_ns();
    uint64_t position = ring_put(writer->ring, &command, 0), asked_ns = clock_now_ns();
    eventcount_signal(&writer->ring->work);
    for (uint32_t seen; seen = eventcount_read(&writer->reply), writer->replied <= position;) {
        uint64_t left_ns = minus_or_zero(caller_deadline_ns(writer, asked_ns), clock_now_ns());
        if (left_ns == 0)
            return false;
        eventcount_wait(&writer->reply, seen, left_ns);
    }
    return true;
}

bool writer_request(struct writer *writer, enum writer_command request)
{
    return run_in_order(writer, (struct event){.kind = request});
}

struct live_figures *writer_figures(struct writer *writer, int device)
{
    bool done = run_in_order(writer, (struct event){.kind = COMMAND_FIGURES, .device = device});
    return done ? atomic_exchange(&writer->figures, NULL) : NULL;
}

bool writer_refresh(struct writer *writer, uint64_t *ticket)
{
    if (*ticket == 0) {
        *ticket = ++writer->refresh.asked;
        eventcount_signal(&writer->ring->work);
    }
    return writer->refresh.answered >= *ticket || writer->finished;
}

bool writer_copy_path(const struct writer *writer, char path[PATH_MAX])
{
    const struct output *output = &writer->output;
    if (!output->written_bytes || output->failed || !output->file.is_regular)
        return false;
    memcpy(path, output->file.path, PATH_MAX);
    return true;
}

struct totals writer_totals(const struct writer *writer, int device, enum memory_kind memory)
{
    return totals_read(&writer->totals, device, memory);
}

void writer_begin_exit(struct writer *writer)
{
    writer->is_exiting = true;
}

void writer_finish(struct writer *writer, int status)
{
    writer_begin_exit(writer);
    int expected = NOT_FINISHING;
    atomic_compare_exchange_strong(&writer->finish_status, &expected, status & UINT8_MAX);
    uint64_t asked_ns = clock_now_ns();
    struct watchdog watchdog = {.tid = &writer->tid};
    eventcount_signal(&writer->ring->work);
    for (uint32_t seen; seen = eventcount_read(&writer->reply), !writer->finished;)
        if (!watchdog_wait(&watchdog, &writer->reply, seen, caller_deadline_ns(writer, asked_ns)))
            break;
}

void writer_atfork_child(struct writer *writer)
{
    output_atfork_child(&writer->output);
    dump_atfork_child(&writer->refresh.dump);
}
