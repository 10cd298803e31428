/* Records this process's trace: callers put events in a ring buffer, and a background thread keeps
 * the ledger and writes the file. Any thread may call. Nothing here fails or changes errno, and
 * only recorder_finish blocks for more than a second. If the file can't be written, one line on
 * stderr says so. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/options.h"
#include "trace/event.h"
#include "trace/holders.h"
#include "trace/record/profiler/nvtx.h"
#include "trace/record/totals.h"

extern HIDDEN struct writer *_Atomic recorder_writer; /* recorder.c owns it */

/* Opens the trace and starts the thread, unless the trace is off or already started. Call
 * after nvtx_start, and not while another thread does. */
void recorder_start(const struct options *options);

/* Whether the trace or an NVTX profiler needs events. True while paused too, for the totals. */
static inline bool recorder_is_on(void)
{
    return recorder_writer || nvtx_is_on;
}

/* Copies the event and sets its `tid`. The file and NVTX get events in the order of these calls. */
void recorder_put(const struct event *event);

void recorder_define_device(int device, const char *uuid, const char *name, uint64_t total_bytes);

/* Returns when all earlier events are in the file. */
void recorder_flush(void);

/* Brings the files up to date in the background, the window's events included. Never waits: start
 * with a `*ticket` of 0, and call again while it returns EINPROGRESS. ESRCH unless this process is
 * recording a trace that began at `unix_ns`. */
int recorder_refresh(uint64_t unix_ns, uint64_t *ticket);

/* Gives the time on the trace's clock, or 0. Unless `path` is NULL, also flushes the file and gives
 * its absolute path, in PATH_MAX bytes; false if there is none to read. */
bool recorder_locate(char *path, uint64_t *now_ns);

/* The totals, with all earlier events counted. False, and zeros, if the trace is off. */
bool recorder_totals(int device, enum memory_kind memory, struct totals *totals);

uint64_t recorder_tensor_bytes(void); /* live on all devices, as recorder_totals has them */

/* For one thread only, which frees `*out`. False if the trace is off. `*out` is NULL then, and if
 * the background thread is stuck. */
struct live_figures;
bool recorder_figures(int device, struct live_figures **out);

/* Sets the search's time, and its live bytes if they are 0, and writes it to the trace. */
void recorder_add_holders(struct holders *holders);

/* A call before recorder_start, or before a fork, decides how the new trace starts. */
void recorder_pause(void);
void recorder_resume(void);

/* Call before the atexit handlers run. A signal handler's exit may leave an event half written, and
 * no thread that they join must wait behind it. Async-signal-safe. */
void recorder_begin_exit(void);

/* Call when the process exits with `status` (128 + N for signal N): writes the end line and prints
 * the exit report. Async-signal-safe; does nothing in a vfork child. Events that this thread puts
 * afterwards still reach the file. */
void recorder_finish(int status);

/* For a forked child, before any other call: drops the parent's trace without touching its file,
 * and leaves the recorder and process_catalog as if it had never started. */
void recorder_atfork_child(void);
