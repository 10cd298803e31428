/* The process's one trace: callers fill a ring, and a thread of ours keeps the ledger and writes
 * the file. Any thread may call. Nothing here fails, changes errno, or holds a caller up for more
 * than a second; trouble with the file costs one line on stderr. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/options.h"
#include "trace/event.h"

/* Opens the trace and starts the thread, unless the trace is off or already started. */
void recorder_start(const struct options *options);

/* Whether events are wanted. They are while paused too, so that totals stay right. */
bool recorder_is_on(void);

/* Copies the event and fills in its `tid`. The file has events in the order of these calls. */
void recorder_put(const struct event *event);

void recorder_define_device(int device, const uint8_t uuid[16], const char *name,
                            uint64_t total_bytes);

/* Returns when what was put so far is in the file. */
void recorder_flush(void);

void recorder_pause(void);
void recorder_resume(void);

/* The process is ending with `status` (128 + N for signal N): writes the end of the trace, the
 * line at exit and, after a failure, the out-of-memory report. Does nothing in a vfork child. */
void recorder_finish(int status);

/* For a forked child, before any other call: drops the parent's trace without touching its file,
 * and leaves the recorder as if it had never started. */
void recorder_forget_parent(void);
