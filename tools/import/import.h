/* Translates a snapshot of PyTorch's into a trace, so that every command reads it as it does any
 * other. The trace has no end line, since the snapshot doesn't show the whole run, and has notices
 * for what else it lacks. No shared state. */
#pragma once

#include <stdio.h>

#include "trace/read/reader.h"

#define IMPORT_STORAGE_ERROR "can't write its translation to a temporary file: %s; set TMPDIR"

/* `name` is the file as the user knows it, and may give the rank. Flushes `trace`. */
bool import_snapshot(const char *path, const char *name, FILE *trace, struct read_error *error);

bool trace_is_snapshot(const struct trace *trace);

/* Whether the last event only says what was live before a snapshot's history began. The order of
 * such events means nothing. */
static inline bool precedes_history(const struct trace *trace)
{
    return trace->ledger->t_ns == 0 && trace_is_snapshot(trace);
}
