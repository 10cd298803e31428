/* Double-buffered output to the trace file. The writer thread fills one buffer while the file
 * thread writes the other, so hung storage blocks only the file thread. Only the writer calls. */
#pragma once

#include "base/units.h"
#include "base/watchdog.h"
#include "trace/file/file.h"
#include "trace/file/tail.h"
#include "trace/text.h"

/* No progress for this long is a stall. Less than the second that callers may be blocked. */
#define OUTPUT_STALL_NS (750 * NS_PER_MS)
/* Unwritten text beyond this makes the writer wait for storage. */
#define OUTPUT_BACKLOG_BYTES (2 * MIB)

struct output {
    struct text_buffer text;      /* append here */
    uint64_t submitted_bytes;     /* handed to the file thread so far */
    char path[PATH_MAX];          /* as asked for */
    char pending_run[PATH_MAX];   /* to remove at the first write (path.h); may be empty */
    struct trace_file file;       /* its `path` may be read after a sync */
    _Atomic uint64_t progress_ns; /* of the last successful write; any thread may read */

    /* When the writer last made progress, or checked on a wait that has a timeout of its own. For
     * the threads that wait for the writer. */
    _Atomic uint64_t heartbeat_ns;

    /* Private. While `busy`, the file thread owns `file` and the next four. */
    struct text_buffer submitted;
    struct text_buffer tail_text;
    struct tail tail;
    bool tail_disabled; /* it can't have one, or needs none any more */
    _Atomic uint64_t written_bytes;
    _Atomic pid_t tid;
    atomic_bool busy;
    atomic_bool failed;
    struct eventcount work;
    struct eventcount idle;
};

/* Starts the file thread, which opens `path`. Returns 0 or an errno value. `output` starts zeroed
 * and is never freed. */
int output_start(struct output *output, const char *path);

/* Gives `text` to the file thread, unless that is busy. Never waits. */
void output_submit(struct output *output);

/* The buffer for a new tail (tail.h), to fill and submit. NULL until all else is in the file. */
struct text_buffer *output_tail(struct output *output);
void output_submit_tail(struct output *output);

/* Both submit `text`, and output_sync waits until it is written. False on a stall or timeout. */
bool output_make_room(struct output *output, uint64_t deadline_ns);
bool output_sync(struct output *output, uint64_t deadline_ns);

/* Writes the last lines, waiting as long as storage makes progress, and removes the tail. */
bool output_finish(struct output *output);

/* Whether everything is in the file. */
bool output_is_drained(struct output *output);

/* Whether the trace's first `bytes` are in the file, and any tail that was submitted with them. */
bool output_has_written(struct output *output, uint64_t bytes);

/* NULL while the file can be written; else why not. Text is then thrown away. */
const char *output_failure(struct output *output);

void output_atfork_child(struct output *output);
