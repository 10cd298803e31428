/* Reads a trace in order, keeping its catalog and ledger up to date:
 *
 *     struct reader *reader = reader_open(path, &trace, threads, &error);
 *     while (reader_next(reader, &item, &error) > ITEM_END) ...
 *
 * One thread at a time for each reader; readers are independent of each other. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "trace/catalog.h"
#include "trace/format/summary.h"
#include "trace/ledger/ledger.h"
#include "trace/read/input.h"
#include "trace/read/progress.h"

/* A period for which the file has summaries instead of events. */
struct gap {
    uint64_t from_ns;
    uint64_t to_ns;
    enum gap_reason reason;
};

/* What has been read so far. The caller owns it, and it outlives the reader. */
struct trace {
    struct catalog catalog;
    struct ledger *ledger; /* its `t_ns` is the trace's length */
    struct gap *gaps;
    size_t gap_count;
    bool in_gap;       /* events are being left out; the last gap is still open */
    bool blocks_known; /* false after a SUMMARY_TOTALS: the ledger then lists no blocks */
    bool ended;        /* it has an end line; if not, it is still growing or was killed */
    bool torn;         /* its last line, or last summary, was cut short and is left out */
    struct process_end end;
};

void trace_clear(struct trace *trace);

enum item_kind {
    ITEM_ERROR = -1,
    ITEM_END,
    ITEM_EVENT,   /* already applied to the ledger */
    ITEM_SUMMARY, /* the ledger jumped to a later time: any site, total or block may differ */
};

struct item {
    struct event event; /* both for ITEM_EVENT only; `t_ns` never goes back */
    struct change change;
};

struct reader;

/* Initialises `trace` and reads the start line. `path` is as for input_open. Parses on `threads`
 * threads, the caller's included. On error, returns NULL and leaves nothing to clear. */
struct reader *reader_open(const char *path, struct trace *trace, unsigned threads,
                           struct read_error *error);
enum item_kind reader_next(struct reader *reader, struct item *item, struct read_error *error);
void reader_close(struct reader *reader);

/* Reads only the start line, into `catalog->process` of a zeroed catalog. */
bool read_start_line(const char *path, struct catalog *catalog, struct read_error *error);
