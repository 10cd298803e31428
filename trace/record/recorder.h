/* The process's one trace: callers fill a ring, and a thread of ours keeps the ledger and writes
 * the file. Any thread may call. Nothing here fails, changes errno, or holds a caller up for more
 * than a second; trouble with the file costs one line on stderr. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/options.h"
#include "trace/event.h"
#include "trace/record/totals.h"

/* Opens the trace and starts the thread, unless the trace is off or already started. Call
 * after nvtx_start, and not while another thread does. */
void recorder_start(const struct options *options);

/* Whether events are wanted, for the trace or a profiler. They are while paused too, so that totals
 * stay right. */
bool recorder_is_on(void);

/* Copies the event and fills in its `tid`. The file has events in the order of these calls. NVTX
 * gets them from here too. */
void recorder_put(const struct event *event);

void recorder_define_device(int device, const char *uuid, const char *name, uint64_t total_bytes);

/* Returns when what was put so far is in the file. */
void recorder_flush(void);

/* The totals after everything that was put so far. False, and zeros, if the trace is off. */
bool recorder_totals(int device, enum memory_kind memory, struct totals *totals);

/* A call before recorder_start, or before a fork, decides how the new trace starts. */
void recorder_pause(void);
void recorder_resume(void);

/* The process is ending with `status` (128 + N for signal N): writes the end of the trace, the
 * line at exit and, after a failure, the out-of-memory report. Safe in a signal handler; does
 * nothing in a vfork child. What this thread puts afterwards still reaches the file. */
void recorder_finish(int status);

/* For a forked child, before any other call: drops the parent's trace without touching its file,
 * and leaves the recorder and process_catalog as if it had never started. */
void recorder_atfork_child(void);
