/* The tail: a hidden file beside the trace that holds its most recent summary.
 *
 * Past MEMPOOL_TRACE_LIMIT, the append-only trace gets summaries hours apart. The tail is rewritten
 * continually, so a killed process still leaves its last state. The trace is valid without it. One
 * thread at a time for each tail. */
#pragma once

#include "trace/file/file.h"
#include "trace/text.h"

/* Starts zeroed. */
struct tail {
    struct trace_file file;
    uint64_t text_at, text_bytes; /* as in the header; 0 bytes until the file is open */
};

/* Rewrites the tail of `trace`, which is `trace_bytes` long. On failure, removes it. */
bool tail_write(struct tail *tail, const struct trace_file *trace, uint64_t trace_bytes,
                const struct text_buffer *text);
void tail_remove(struct tail *tail);

/* The tail's text if it was written for a trace of `trace_bytes`, else empty. Free its `data`. */
struct text_buffer tail_read(const char *trace_path, uint64_t trace_bytes);
