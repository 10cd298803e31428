/* Text on its way to the trace's file. The writer fills one buffer while a second thread writes the
 * other, so storage that hangs stops only that thread. Only the writer calls, unless noted. */
#pragma once

#include "base/thread.h"
#include "base/units.h"
#include "trace/file/file.h"
#include "trace/file/tail.h"
#include "trace/text.h"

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

    /* Private. While `busy`, the file thread owns `file` and the next four. */
    struct text_buffer passed;
    struct text_buffer tail_text;
    struct tail tail;
    bool lacks_tail; /* it can't have one, or needs none any more */
    atomic_bool busy;
    atomic_bool failed;
    struct eventcount work;
    struct eventcount idle;
};

/* Starts the file thread, which opens `path`. Returns 0 or an errno value. `output` starts zeroed
 * and is never freed. */
int output_start(struct output *output, const char *path);

/* Hands the text over unless the file thread is busy. Never waits. */
void output_pass(struct output *output);

/* Where to put the text of a new tail, before passing that. NULL unless all else is in the file. */
struct text_buffer *output_tail(struct output *output);
void output_pass_tail(struct output *output);

/* Waits until the file thread has taken the text; or has written it too. False if storage stalls,
 * or is still at it at the deadline. */
bool output_make_room(struct output *output, uint64_t deadline_ns);
bool output_sync(struct output *output, uint64_t deadline_ns);

/* Syncs the trace's last lines, for as long as storage takes bytes, and removes its tail. */
bool output_finish(struct output *output);

/* Whether everything is in the file. */
bool output_is_drained(struct output *output);

/* NULL while the file can be written; else why not. Text is then thrown away. */
const char *output_trouble(struct output *output);

/* For a forked child, which has the memory but not the threads. */
void output_disown(struct output *output);
