/* Collects CUPTI's memory activity records for the audit (audit.h). CUPTI is loaded with dlopen. */
#pragma once

#include "trace/event.h"

/* From now on, each allocation that CUPTI reports is passed to the callback as an EVENT_MISSED,
 * within 0.1 s and on any thread. If CUPTI is missing or in use, one line on stderr says so. Call
 * once, on one of the program's threads, since it calls dlopen. */
void cupti_start(void (*on_allocation)(const struct event *event));

/* Flushes the last records, on a background thread, so that it is async-signal-safe. No CUPTI call
 * follows. Does nothing unless this process started CUPTI. */
void cupti_stop(void);
