/* The lines that would come next in a trace, kept in a hidden file beside it.
 *
 * Past the limit, summaries come hours apart, since the trace only grows. So the summary of the
 * moment is also written here, over and over, and a process that is killed leaves it behind. The
 * trace is whole without it. One thread at a time for each tail. */
#pragma once

#include "trace/file/file.h"
#include "trace/text.h"

/* Starts zeroed. */
struct tail {
    struct trace_file file;
    uint64_t text_at, text_bytes; /* what the header names; no bytes until the file is open */
};

/* Replaces the tail of `trace`, which is `trace_bytes` long. False, with no tail left, if it can't.
 */
bool tail_write(struct tail *tail, const struct trace_file *trace, uint64_t trace_bytes,
                const struct text_buffer *text);
void tail_remove(struct tail *tail);

/* The text that follows the first `trace_bytes` of the trace; empty if there is none that does. The
 * caller frees its `data`. */
struct text_buffer tail_read(const char *trace_path, uint64_t trace_bytes);
