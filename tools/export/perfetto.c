/* The Trace Event Format, in JSON, which Perfetto and Chromium's about:tracing read. Times are
 * microseconds on the run's clock. Processes are numbered from 1, since pids repeat across hosts.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "tools/analysis/history/by_line.h"
#include "tools/analysis/history/lifetimes.h"
#include "tools/export/export.h"
#include "tools/output/json.h"
#include "trace/format/format.h"

#define MICROSECONDS "%" PRIu64 ".%03" PRIu64
#define IN_MICROSECONDS(ns) (ns) / NS_PER_US, (ns) % NS_PER_US

struct writer {
    const struct export *export;
    FILE *file;
    const char *separator;
    uint64_t spans; /* each has an id of its own */
    struct addr_map quoted_lines;

    /* Of the process being read. */
    struct reading *reading;
    struct addr_map thread_ends; /* when each thread's last call ended */
};

static char *quote(const char *text)
{
    json_t *string = json_text(text);
    char *quoted = must(json_dumps(string, JSON_ENCODE_ANY | JSON_ENSURE_ASCII));
    json_decref(string);
    return quoted;
}

static const char *quoted_line(struct writer *writer, uint32_t stack)
{
    const struct line *line = line_of(writer->reading, stack);
    char **known = must(addr_map_put(&writer->quoted_lines, (uintptr_t)line));
    if (!*known)
        *known = quote(line->name);
    return *known;
}

/* Leaves the object open. A time in the trace is moved into the window. */
static void begin_event(struct writer *writer, char phase, uint64_t t_ns)
{
    const struct export *export = writer->export;
    t_ns = max_u64(min_u64(writer->reading->process->offset_ns + t_ns, export->to_ns),
                   export->from_ns);
    fprintf(writer->file, "%s{\"ph\":\"%c\",\"pid\":%zu,\"ts\":" MICROSECONDS, writer->separator,
            phase, writer->reading->index + 1, IN_MICROSECONDS(t_ns));
    writer->separator = ",\n";
}

static bool reaches_window(const struct writer *writer, uint64_t t_ns)
{
    return writer->reading->process->offset_ns + t_ns >= writer->export->from_ns;
}

/* Leaves the opening event open, for its arguments. Viewers sort by time, and keep the order of
 * the file among equal times, so the span is made to last at least a nanosecond. */
static void begin_span(struct writer *writer, const char *quoted_name, const char *category,
                       uint64_t from_ns, uint64_t to_ns)
{
    writer->spans++;
    for (const char *phase = "eb"; *phase; phase++) {
        begin_event(writer, *phase, *phase == 'b' ? from_ns : max_u64(to_ns, from_ns + 1));
        fprintf(writer->file, ",\"id2\":{\"local\":\"%#" PRIx64 "\"},\"cat\":\"%s\",\"name\":%s%s",
                writer->spans, category, quoted_name, *phase == 'e' ? "}" : "");
    }
}

static void put_life(void *context, const struct account *account, const struct life *life,
                     uint64_t t_ns)
{
    struct writer *writer = context;
    if (life->size < writer->export->min_bytes || !reaches_window(writer, t_ns) ||
        !life_in_use(life, account_main_level(account)))
        return;
    begin_span(writer, quoted_line(writer, life->stack), place_of(account).title.text,
               life->from_ns, t_ns);
    fprintf(writer->file,
            ",\"args\":{\"bytes\":%" PRIu64 ",\"addr\":\"%#" PRIx64 "\",\"owner\":\"%s\"}}",
            life->size, life->addr, owner_words[life->owner]);
}

static void put_counter(struct writer *writer, const struct account *account, enum level level,
                        uint64_t t_ns, uint64_t bytes)
{
    begin_event(writer, 'C', t_ns);
    fprintf(writer->file, ",\"name\":\"%s %s\",\"args\":{\"bytes\":%" PRIu64 "}}",
            place_of(account).title.text, level_titles[level], bytes);
}

static void put_counters(struct writer *writer)
{
    const struct ledger *ledger = writer->reading->trace.ledger;
    for (uint32_t i = 0; i < ledger->account_count; i++)
        for (enum level level = 0; level < BLOCK_LEVELS; level++)
            if (ledger->accounts[i]->tallies[level].allocs)
                put_counter(writer, ledger->accounts[i], level, ledger->t_ns,
                            ledger->accounts[i]->bytes[level]);
}

/* A call's slice is cut where it would overlap its thread's last, which viewers would drop: times
 * in a trace never go back, so an end may have been moved later. */
static void put_call(struct writer *writer, const struct event *event, uint64_t bytes)
{
    uint64_t *last_ns = must(addr_map_put(&writer->thread_ends, event->tid));
    uint64_t window_ns =
        minus_or_zero(writer->export->from_ns, writer->reading->process->offset_ns);
    uint64_t from_ns =
        max_u64(minus_or_zero(event->t_ns, event->dur_ns), max_u64(*last_ns, window_ns));
    *last_ns = event->t_ns;
    begin_event(writer, 'X', from_ns);
    fprintf(writer->file,
            ",\"tid\":%" PRIu32 ",\"dur\":" MICROSECONDS ",\"cat\":\"call\",\"name\":\"%s\","
            "\"args\":{\"bytes\":%" PRIu64 ",\"wait_ns\":%" PRIu64 ",\"line\":%s}}",
            event->tid, IN_MICROSECONDS(event->t_ns - from_ns), event_kind_words[event->kind],
            bytes, event->wait_ns, quoted_line(writer, event->stack));
}

static void put_event(struct writer *writer, const struct item *item)
{
    const struct event *event = &item->event;
    const struct change *change = &item->change;
    if (change->sign)
        put_counter(writer, change->account, change->level, event->t_ns,
                    change->account->bytes[change->level]);
    if (event->dur_ns && !(change->sign && change->level == LEVEL_HELD))
        put_call(writer, event, change->sign ? change->block.size : event->size);
    if (event->kind != EVENT_STEP && event->kind != EVENT_OOM)
        return;
    begin_event(writer, 'i', event->t_ns);
    if (event->kind == EVENT_STEP)
        fprintf(writer->file, ",\"s\":\"p\",\"name\":\"step\",\"args\":{\"number\":%" PRIu64 "}}",
                writer->reading->trace.ledger->steps);
    else
        fprintf(writer->file,
                ",\"s\":\"p\",\"name\":\"out of memory\",\"args\":{\"bytes\":%" PRIu64
                ",\"free_bytes\":%" PRIu64 ",\"line\":%s}}",
                event->size, event->block, quoted_line(writer, event->stack));
}

/* No event shows a peak that came between two summaries. */
static void put_gap(struct writer *writer, const struct gap *gap)
{
    const struct ledger *ledger = writer->reading->trace.ledger;
    begin_span(writer, "\"in summary\"", "trace", gap->from_ns, gap->to_ns);
    fprintf(writer->file, ",\"args\":{\"reason\":\"%s\"}}", gap_words[gap->reason]);
    for (uint32_t i = 0; i < ledger->account_count; i++) {
        for (enum level level = 0; level < BLOCK_LEVELS; level++) {
            const struct moment *peak = &ledger->accounts[i]->peaks[level];
            if (peak->t_ns > gap->from_ns && peak->t_ns <= gap->to_ns &&
                reaches_window(writer, peak->t_ns) &&
                writer->reading->process->offset_ns + peak->t_ns <= writer->export->to_ns)
                put_counter(writer, ledger->accounts[i], level, peak->t_ns, peak->bytes[level]);
        }
    }
}

static void put_process_name(struct writer *writer)
{
    char *label = quote(writer->reading->process->label);
    begin_event(writer, 'M', 0);
    fprintf(writer->file, ",\"name\":\"process_name\",\"args\":{\"name\":%s}}", label);
    free(label);
}

static void put_process(struct reading *reading, void *context)
{
    struct writer *writer = context;
    writer->reading = reading;
    put_process_name(writer);
    struct lifetimes lives = {.ended = put_life, .context = writer};
    bool entered = false;
    struct item item;
    for (enum item_kind kind; (kind = export_next(writer->export, reading, &item)) > ITEM_END;) {
        lifetimes_observe(&lives, &reading->trace, kind, &item);
        if (export_now(reading) < writer->export->from_ns)
            continue;
        if (kind == ITEM_SUMMARY || !entered)
            put_counters(writer);
        if (kind == ITEM_EVENT)
            put_event(writer, &item);
        entered = true;
    }
    lifetimes_visit(&lives, &reading->trace, put_life);
    for (size_t i = 0; i < reading->trace.gap_count; i++)
        if (reaches_window(writer, reading->trace.gaps[i].to_ns))
            put_gap(writer, &reading->trace.gaps[i]);
    lifetimes_clear(&lives);
    addr_map_clear(&writer->thread_ends);
    export_note_gaps(reading);
}

bool export_perfetto(FILE *file, void *export)
{
    struct writer writer = {export, file, "", .quoted_lines = ADDR_MAP_OF(char *),
                            .thread_ends = ADDR_MAP_OF(uint64_t)};
    fputs("{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n", file);
    bool read = run_analyse_in_order(writer.export->run, put_process, &writer);
    fputs("\n]}\n", file);

    export_free_names(&writer.quoted_lines);
    return read;
}
