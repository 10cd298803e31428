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
#include "trace/format/put_fields.h"

struct perfetto {
    const struct export *export;
    FILE *file;
    const char *separator;
    uint64_t spans; /* each has an id of its own */
    struct addr_map quoted_lines;

    /* Of the process being read. */
    struct reading *reading;
    struct addr_map thread_ends; /* when each thread's last call ended */
    const struct account *last_account;
    struct place last_place; /* its title */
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

static const char *title_of(struct perfetto *perfetto, const struct account *account)
{
    if (account != perfetto->last_account)
        perfetto->last_place = place_of(account);
    perfetto->last_account = account;
    return perfetto->last_place.title.text;
}

/* These write `before` and then a value. fprintf would take most of the export's time. */
static void write_text(const struct perfetto *perfetto, const char *before, const char *text)
{
    fputs_unlocked(before, perfetto->file);
    fputs_unlocked(text, perfetto->file);
}

static void write_number(const struct perfetto *perfetto, const char *before, uint64_t number)
{
    char text[VALUE_BYTES];
    *put_number(text, number) = '\0';
    write_text(perfetto, before, text);
}

static void write_microseconds(const struct perfetto *perfetto, const char *before, uint64_t ns)
{
    char text[VALUE_BYTES], *point = put_number(text, ns / NS_PER_US);
    *put_number(point, NS_PER_US + ns % NS_PER_US) = '\0'; /* the leading 1 keeps the zeros */
    *point = '.';
    write_text(perfetto, before, text);
}

/* Leaves the JSON object open. `t_ns` is clamped to the window from --from to --to. */
static void begin_event(struct perfetto *perfetto, char phase, uint64_t t_ns)
{
    const struct export *export = perfetto->export;
    t_ns = max_u64(min_u64(perfetto->reading->process->offset_ns + t_ns, export->to_ns),
                   export->from_ns);
    fputs_unlocked(perfetto->separator, perfetto->file);
    write_text(perfetto, "{\"ph\":\"", (char[]){phase, '\0'});
    write_number(perfetto, "\",\"pid\":", perfetto->reading->index + 1);
    write_microseconds(perfetto, ",\"ts\":", t_ns);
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
        write_number(perfetto, ",\"id2\":{\"local\":\"0x", perfetto->spans); /* any digits do */
        write_text(perfetto, "\"},\"cat\":\"", category);
        write_text(perfetto, "\",\"name\":", quoted_name);
        if (*phase == 'e')
            putc_unlocked('}', perfetto->file);
    }
}

static void put_lifetime(void *context, const struct account *account,
                         const struct lifetime *lifetime, uint64_t t_ns)
{
    struct perfetto *perfetto = context;
    if (lifetime->size < perfetto->export->min_bytes || !reaches_window(perfetto, t_ns) ||
        !lifetime_in_use(lifetime, account_main_level(account)))
        return;
    begin_span(perfetto, quoted_line(perfetto, lifetime->stack), title_of(perfetto, account),
               lifetime->from_ns, t_ns);
    fprintf(perfetto->file,
            ",\"args\":{\"bytes\":%" PRIu64 ",\"addr\":\"%#" PRIx64 "\",\"owner\":\"%s\"}}",
            lifetime->size, lifetime->addr, owner_words[lifetime->owner]);
}

static void put_counter(struct perfetto *perfetto, const struct account *account, enum level level,
                        uint64_t t_ns, uint64_t bytes)
{
    begin_event(perfetto, 'C', t_ns);
    write_text(perfetto, ",\"name\":\"", title_of(perfetto, account));
    write_text(perfetto, " ", level_titles[level]);
    write_number(perfetto, "\",\"args\":{\"bytes\":", bytes);
    fputs_unlocked("}}", perfetto->file);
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
    write_number(perfetto, ",\"tid\":", event->tid);
    write_microseconds(perfetto, ",\"dur\":", event->t_ns - from_ns);
    write_text(perfetto, ",\"cat\":\"call\",\"name\":\"", event_kind_words[event->kind]);
    write_number(perfetto, "\",\"args\":{\"bytes\":", bytes);
    write_number(perfetto, ",\"wait_ns\":", event->wait_ns);
    write_text(perfetto, ",\"line\":", quoted_line(perfetto, event->stack));
    fputs_unlocked("}}", perfetto->file);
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
    perfetto->last_account = NULL;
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
