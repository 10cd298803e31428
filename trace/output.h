/* Text on its way to the trace's file. The writer fills one buffer while a second thread writes the
 * other, so storage that hangs stops only that thread. Only the writer calls, unless noted. */
#pragma once

#include "base/units.h"
#include "trace/file.h"
#include "trace/text.h"
#include "trace/thread.h"

/* Storage that takes no byte for this long has stalled. Under the second that callers may wait. */
#define OUTPUT_PATIENCE_NS (750 * NS_PER_MS)
/* Unwritten text beyond this makes the writer wait for storage. */
#define OUTPUT_BACKLOG_BYTES (2 * MIB)

struct output {
    struct text_buffer text;      /* append here */
    uint64_t passed_bytes;        /* handed to the file thread so far */
    char path[PATH_MAX];          /* as asked for */
    struct trace_file file;       /* its `path` may be read after a sync */
    _Atomic uint64_t progress_ns; /* when storage last took something; any thread may read */

    /* Private. While `busy`, the file thread owns `passed` and `file`. */
    struct text_buffer passed;
    atomic_bool busy;
    atomic_bool failed;
    struct bell work;
    struct bell idle;
};

/* Starts the file thread, which opens `path`. Returns 0 or an errno value. `output` starts zeroed
 * and is never freed. */
int output_start(struct output *output, const char *path);

/* Hands the text over unless the file thread is busy. Never waits. */
void output_pass(struct output *output);

/* Waits until the file thread has taken the text; or has written it too. False if storage stalls,
 * or is still at it at the deadline. */
bool output_make_room(struct output *output, uint64_t deadline_ns);
bool output_sync(struct output *output, uint64_t deadline_ns);

/* Whether everything is in the file. */
bool output_is_drained(struct output *output);

/* NULL while the file can be written; else why not. Text is then thrown away. */
const char *output_trouble(struct output *output);
