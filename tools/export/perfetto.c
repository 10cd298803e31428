/* Writes the JSON Trace Event Format, which Perfetto and Chromium's about:tracing read. Times are
 * in microseconds on the run's clock. Processes are numbered from 1, as pids repeat across
 * hosts. */
#include <inttypes.h>
#include <stdlib.h>

#include "tools/analysis/history/by_line.h"
#include "tools/analysis/history/lifetimes.h"
#include "tools/export/export.h"
#include "tools/output/json.h"
#include "trace/format/format.h"

#define MICROSECONDS "%" PRIu64 ".%03" PRIu64
#define IN_MICROSECONDS(ns) (ns) / NS_PER_US, (ns) % NS_PER_US

struct perfetto {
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

static const char *quoted_line(struct perfetto *perfetto, uint32_t stack)
{
    const struct line *line = line_of(perfetto->reading, stack);
    char **known = must(addr_map_put(&perfetto->quoted_lines, (uintptr_t)line));
    if (!*known)
        *known = quote(line->name);
    return *known;
}

/* Leaves the JSON object open. `t_ns` is clamped to the window from --from to --to. */
static void begin_event(struct perfetto *perfetto, char phase, uint64_t t_ns)
{
    const struct export *export = perfetto->export;
    t_ns = max_u64(min_u64(perfetto->reading->process->offset_ns + t_ns, export->to_ns),
                   export->from_ns);
    fprintf(perfetto->file, "%s{\"ph\":\"%c\",\"pid\":%zu,\"ts\":" MICROSECONDS,
            perfetto->separator, phase, perfetto->reading->index + 1, IN_MICROSECONDS(t_ns));
    perfetto->separator = ",\n";
}

static bool reaches_window(const struct perfetto *perfetto, uint64_t t_ns)
{
    return perfetto->reading->process->offset_ns + t_ns >= perfetto->export->from_ns;
}

/* Writes the end event, then the begin event, left open for its arguments. Viewers keep the file's
 * order among equal times, so a span is made to last at least 1 ns. */
static void begin_span(struct perfetto *perfetto, const char *quoted_name, const char *category,
                       uint64_t from_ns, uint64_t to_ns)
{
    perfetto->spans++;
    for (const char *phase = "eb"; *phase; phase++) {
        begin_event(perfetto, *phase, *phase == 'b' ? from_ns : max_u64(to_ns, from_ns + 1));
        fprintf(perfetto->file,
                ",\"id2\":{\"local\":\"%#" PRIx64 "\"},\"cat\":\"%s\",\"name\":%s%s",
                perfetto->spans, category, quoted_name, *phase == 'e' ? "}" : "");
    }
}

static void put_lifetime(void *context, const struct account *account,
                         const struct lifetime *lifetime, uint64_t t_ns)
{
    struct perfetto *perfetto = context;
    if (lifetime->size < perfetto->export->min_bytes || !reaches_window(perfetto, t_ns) ||
        !lifetime_in_use(lifetime, account_main_level(account)))
        return;
    begin_span(perfetto, quoted_line(perfetto, lifetime->stack), place_of(account).title.text,
               lifetime->from_ns, t_ns);
    fprintf(perfetto->file,
            ",\"args\":{\"bytes\":%" PRIu64 ",\"addr\":\"%#" PRIx64 "\",\"owner\":\"%s\"}}",
            lifetime->size, lifetime->addr, owner_words[lifetime->owner]);
}

static void put_counter(struct perfetto *perfetto, const struct account *account, enum level level,
                        uint64_t t_ns, uint64_t bytes)
{
    begin_event(perfetto, 'C', t_ns);
    fprintf(perfetto->file, ",\"name\":\"%s %s\",\"args\":{\"bytes\":%" PRIu64 "}}",
            place_of(account).title.text, level_titles[level], bytes);
}

static void put_counters(struct perfetto *perfetto)
{
    const struct ledger *ledger = perfetto->reading->trace.ledger;
    for (uint32_t i = 0; i < ledger->account_count; i++)
        for (enum level level = 0; level < BLOCK_LEVELS; level++)
            if (ledger->accounts[i]->tallies[level].allocs)
                put_counter(perfetto, ledger->accounts[i], level, ledger->t_ns,
                            ledger->accounts[i]->bytes[level]);
}

/* Viewers drop a slice that overlaps its thread's previous one, so this clips it. Overlaps arise
 * because the reader moves an event later to keep time monotonic. */
static void put_call(struct perfetto *perfetto, const struct event *event, uint64_t bytes)
{
    uint64_t *last_ns = must(addr_map_put(&perfetto->thread_ends, event->tid));
    uint64_t window_ns =
        minus_or_zero(perfetto->export->from_ns, perfetto->reading->process->offset_ns);
    uint64_t from_ns =
        max_u64(minus_or_zero(event->t_ns, event->dur_ns), max_u64(*last_ns, window_ns));
    *last_ns = event->t_ns;
    begin_event(perfetto, 'X', from_ns);
    fprintf(perfetto->file,
            ",\"tid\":%" PRIu32 ",\"dur\":" MICROSECONDS ",\"cat\":\"call\",\"name\":\"%s\","
            "\"args\":{\"bytes\":%" PRIu64 ",\"wait_ns\":%" PRIu64 ",\"line\":%s}}",
            event->tid, IN_MICROSECONDS(event->t_ns - from_ns), event_kind_words[event->kind],
            bytes, event->wait_ns, quoted_line(perfetto, event->stack));
}

static void put_event(struct perfetto *perfetto, const struct item *item)
{
    const struct event *event = &item->event;
    const struct change *change = &item->change;
    if (change->sign)
        put_counter(perfetto, change->account, change->level, event->t_ns,
                    change->account->bytes[change->level]);
    if (event->dur_ns && !(change->sign && change->level == LEVEL_HELD))
        put_call(perfetto, event, change->sign ? change->block.size : event->size);
    if (event->kind != EVENT_STEP && event->kind != EVENT_OOM)
        return;
    begin_event(perfetto, 'i', event->t_ns);
    if (event->kind == EVENT_STEP)
        fprintf(perfetto->file, ",\"s\":\"p\",\"name\":\"step\",\"args\":{\"number\":%" PRIu64 "}}",
                perfetto->reading->trace.ledger->steps);
    else
        fprintf(perfetto->file,
                ",\"s\":\"p\",\"name\":\"out of memory\",\"args\":{\"bytes\":%" PRIu64
                ",\"free_bytes\":%" PRIu64 ",\"line\":%s}}",
                event->size, event->block, quoted_line(perfetto, event->stack));
}

/* Marks the gap, and adds a sample for each peak within it, since no event shows those. */
static void put_gap(struct perfetto *perfetto, const struct gap *gap)
{
    const struct ledger *ledger = perfetto->reading->trace.ledger;
    begin_span(perfetto, "\"in summary\"", "trace", gap->from_ns, gap->to_ns);
    fprintf(perfetto->file, ",\"args\":{\"reason\":\"%s\"}}", gap_words[gap->reason]);
    for (uint32_t i = 0; i < ledger->account_count; i++) {
        for (enum level level = 0; level < BLOCK_LEVELS; level++) {
            const struct moment *peak = &ledger->accounts[i]->peaks[level];
            if (peak->t_ns > gap->from_ns && peak->t_ns <= gap->to_ns &&
                reaches_window(perfetto, peak->t_ns) &&
                perfetto->reading->process->offset_ns + peak->t_ns <= perfetto->export->to_ns)
                put_counter(perfetto, ledger->accounts[i], level, peak->t_ns, peak->bytes[level]);
        }
    }
}

static void put_process(struct reading *reading, void *context)
{
    struct perfetto *perfetto = context;
    perfetto->reading = reading;
    char *label = quote(reading->process->label);
    begin_event(perfetto, 'M', 0);
    fprintf(perfetto->file, ",\"name\":\"process_name\",\"args\":{\"name\":%s}}", label);
    free(label);

    struct lifetimes lifetimes = {.ended = put_lifetime, .context = perfetto};
    bool in_window = false;
    struct item item;
    for (enum item_kind kind; (kind = export_next(perfetto->export, reading, &item)) > ITEM_END;) {
        lifetimes_observe(&lifetimes, &reading->trace, kind, &item);
        if (export_now(reading) < perfetto->export->from_ns)
            continue;
        if (kind == ITEM_SUMMARY || !in_window)
            put_counters(perfetto);
        if (kind == ITEM_EVENT)
            put_event(perfetto, &item);
        in_window = true;
    }
    lifetimes_visit(&lifetimes, &reading->trace, put_lifetime);
    for (size_t i = 0; i < reading->trace.gap_count; i++)
        if (reaches_window(perfetto, reading->trace.gaps[i].to_ns))
            put_gap(perfetto, &reading->trace.gaps[i]);
    lifetimes_clear(&lifetimes);
    addr_map_clear(&perfetto->thread_ends);
    export_note_gaps(reading);
}

bool export_perfetto(FILE *file, void *export)
{
    struct perfetto perfetto = {export, file, "", .quoted_lines = ADDR_MAP_OF(char *),
                                .thread_ends = ADDR_MAP_OF(uint64_t)};
    fputs("{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n", file);
    bool read = run_analyse_in_order(perfetto.export->run, put_process, &perfetto);
    fputs("\n]}\n", file);

    export_free_names(&perfetto.quoted_lines);
    return read;
}
