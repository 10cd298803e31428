#include "trace/read/reader.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/units.h"
#include "trace/format/format.h"
#include "trace/read/chunk_queue.h"
#include "trace/read/graph_warm_up.h"
#include "trace/read/restore.h"

struct reader {
    struct trace *trace;
    struct input *input;
    struct chunk_queue *queue;
    const struct chunk *chunk; /* NULL before the first */
    size_t at;                 /* in its parsed lines, in bytes */
    uint64_t lines_before;     /* in earlier chunks */
    uint64_t position;         /* as last reported to progress_add */
    bool failed;
    struct restoring restoring;
    struct parse_error fault;
};

void trace_clear(struct trace *trace)
{
    catalog_clear(&trace->catalog);
    ledger_destroy(trace->ledger);
    free(trace->gaps);
    memset(trace, 0, sizeof *trace);
}

static bool fail_at(struct reader *reader, uint32_t number, const struct parse_error *fault,
                    struct read_error *error)
{
    reader->failed = true;
    return read_failed(error, input_name(reader->input), reader->lines_before + number, "%s",
                       fault->text);
}

/* Moves past a chunk whose lines are used up. False at the end, or with `failed` set. */
static bool next_chunk(struct reader *reader, struct read_error *error)
{
    const struct chunk *chunk = reader->chunk;
    if (chunk) {
        reader->trace->torn = chunk->torn;
        if (chunk->faulty && !chunk->torn)
            return fail_at(reader, chunk->line_count, &chunk->fault, error);
        if (chunk->read_failed) {
            *error = chunk->error;
            reader->failed = true;
        }
        if (chunk->is_last)
            return false;
        reader->lines_before += chunk->line_count;
    }
    reader->chunk = chunk_queue_next(reader->queue);
    reader->at = 0;
    progress_add(input_position(reader->input) - reader->position);
    reader->position = input_position(reader->input);
    return true;
}

static const struct parsed_line *next_line(struct reader *reader, struct read_error *error)
{
    while (UNLIKELY(!reader->chunk || reader->at == reader->chunk->parsed.size))
        if (!next_chunk(reader, error))
            return NULL;
    const struct parsed_line *line = (const void *)(reader->chunk->parsed.data + reader->at);
    reader->at += sizeof *line;
    return line;
}

static bool read_start(struct reader *reader, struct read_error *error)
{
    const struct parsed_line *line = next_line(reader, error);
    if (!line)
        return !reader->failed &&
               read_failed(error, input_name(reader->input), reader->trace->torn, "%s",
                           reader->trace->torn ? "the trace is cut short within its start line"
                                               : "the file is empty");
    if (line->is_event || strcmp(line->kind, "start") != 0)
        parse_error_set(&reader->fault,
                        "a trace begins with a \"start\" line, and this is not one");
    else if (parse_start(chunk_json(reader->chunk, line), &reader->trace->catalog, &reader->fault))
        return true;
    return fail_at(reader, line->number, &reader->fault, error);
}

struct reader *reader_open(const char *path, struct trace *trace, unsigned threads,
                           struct read_error *error)
{
    memset(trace, 0, sizeof *trace);
    struct input *input = input_open(path, error);
    if (!input)
        return NULL;
    struct reader *reader = calloc(1, sizeof *reader);
    if (!reader) {
        read_failed(error, input_name(input), 0, NO_HOST_MEMORY);
        input_close(input);
        return NULL;
    }
    *reader = (struct reader){trace, input, .queue = chunk_queue_create(input, threads)};
    trace->ledger = ledger_create();
    trace->blocks_known = true;
    if (!reader->queue || !trace->ledger)
        read_failed(error, input_name(input), 0, NO_HOST_MEMORY);
    else if (read_start(reader, error))
        return reader;
    reader_close(reader);
    trace_clear(trace);
    return NULL;
}

void reader_close(struct reader *reader)
{
    if (!reader)
        return;
    chunk_queue_destroy(reader->queue);
    input_close(reader->input);
    free(reader->restoring.staged.data);
    free(reader);
}

bool read_start_line(const char *path, struct catalog *catalog, struct read_error *error)
{
    struct trace trace;
    struct reader *reader = reader_open(path, &trace, 1, error);
    if (!reader)
        return false;
    catalog->process = trace.catalog.process;
    trace.catalog.process = NULL;
    reader_close(reader);
    trace_clear(&trace);
    return true;
}

static bool apply_event(struct reader *reader, const struct event *event, struct item *item)
{
    struct ledger *ledger = reader->trace->ledger;
    if (UNLIKELY(reader->restoring.lines))
        return parse_error_set(&reader->fault, "the summary before this line has no closing line");
    if (UNLIKELY(!reader->trace->blocks_known) && event->kind <= EVENT_TENSOR_FREE)
        return parse_error_set(&reader->fault,
                               "events resume here, but the snapshot before is missing");
    item->event = *event;
    if (UNLIKELY(reader->restoring.warm_up_function))
        graph_warm_up_mark(&reader->trace->catalog, reader->restoring.warm_up_function,
                           &item->event);
    enum ledger_status status = ledger_apply(ledger, &item->event, &item->change);
    if (UNLIKELY(status == LEDGER_INVALID))
        return parse_error_set(&reader->fault,
                               "the sizes so far add up to more than any machine has");
    if (UNLIKELY(status == LEDGER_NO_MEMORY))
        return parse_error_set(&reader->fault, NO_HOST_MEMORY);
    item->event.t_ns = ledger->t_ns;
    return true;
}

/* Advances the clock, and extends an open gap to the new time. */
static void advance_time(struct trace *trace, uint64_t t_ns)
{
    trace->ledger->t_ns = max_u64(trace->ledger->t_ns, t_ns);
    if (trace->in_gap)
        trace->gaps[trace->gap_count - 1].to_ns = trace->ledger->t_ns;
}

static bool apply_gap(struct trace *trace, const struct value *json, struct parse_error *fault)
{
    struct gap_line line;
    if (!parse_fields(json, &summary_layouts[LINE_GAP], &line, fault))
        return false;
    advance_time(trace, line.t_ns);
    if ((trace->gap_count & (trace->gap_count + 1)) == 0) { /* full at 0, 1, 3, 7, ... */
        struct gap *gaps = reallocarray(trace->gaps, 2 * trace->gap_count + 1, sizeof *gaps);
        if (!gaps)
            return parse_error_set(fault, NO_HOST_MEMORY);
        trace->gaps = gaps;
    }
    uint64_t now_ns = trace->ledger->t_ns;
    trace->gaps[trace->gap_count++] = (struct gap){now_ns, now_ns, line.reason};
    trace->in_gap = true;
    return true;
}

static bool apply_summary(struct reader *reader, const struct value *json)
{
    struct trace *trace = reader->trace;
    struct closing_line line = {0};
    if (!parse_fields(json, &summary_layouts[LINE_SUMMARY], &line, &reader->fault) ||
        !restore_finish(&reader->restoring, &line, trace->ledger, &reader->fault))
        return false;
    advance_time(trace, line.t_ns);
    trace->blocks_known = line.kind != SUMMARY_TOTALS;
    trace->in_gap &= line.kind != SUMMARY_RESUME;
    return true;
}

static bool apply_end(struct trace *trace, const struct value *json, struct parse_error *fault)
{
    trace->ended = parse_end(json, &trace->end, fault);
    advance_time(trace, trace->end.t_ns);
    return trace->ended;
}

/* A line that gives the caller no item. Kinds that we don't know are skipped. */
static bool apply_other(struct reader *reader, const struct parsed_line *line)
{
    struct parse_error *fault = &reader->fault;
    const struct value *json = chunk_json(reader->chunk, line);
    for (int kind = LINE_GAP + 1; kind < LINE_SUMMARY; kind++)
        if (strcmp(line->kind, summary_layouts[kind].kind) == 0)
            return restore_stage(&reader->restoring, &reader->trace->catalog, kind, json, fault);
    int table = find_word(line->kind, table_words, CATALOG_TABLES);
    if (table >= 0) {
        bool parsed = parse_entry(json, table, &reader->trace->catalog, fault);
        if (table == TABLE_FUNCTION && !reader->restoring.warm_up_function)
            reader->restoring.warm_up_function = graph_warm_up_function(&reader->trace->catalog);
        return parsed;
    }
    if (strcmp(line->kind, summary_layouts[LINE_GAP].kind) == 0)
        return apply_gap(reader->trace, json, fault);
    if (strcmp(line->kind, "end") == 0)
        return apply_end(reader->trace, json, fault);
    return strcmp(line->kind, "start") != 0 ||
           parse_error_set(fault,
                           "a second trace starts here; keep each process in a file of its own");
}

enum item_kind reader_next(struct reader *reader, struct item *item, struct read_error *error)
{
    const struct parsed_line *line;
    while (!reader->failed && (line = next_line(reader, error))) {
        if (LIKELY(line->is_event)) {
            if (apply_event(reader, &line->event, item))
                return ITEM_EVENT;
        } else if (strcmp(line->kind, summary_layouts[LINE_SUMMARY].kind) == 0) {
            if (apply_summary(reader, chunk_json(reader->chunk, line)))
                return ITEM_SUMMARY;
        } else if (apply_other(reader, line)) {
            continue;
        }
        fail_at(reader, line->number, &reader->fault, error);
    }
    reader->trace->torn |= reader->restoring.lines != 0;
    return reader->failed ? ITEM_ERROR : ITEM_END;
}
