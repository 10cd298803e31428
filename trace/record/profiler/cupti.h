/* The driver's own account of this process's allocations, from CUPTI, which is loaded at run time.
 * The audit compares it with ours. */
#pragma once

#include "trace/event.h"

/* From now on, each allocation that CUPTI reports reaches `sighted` as an EVENT_MISSED, within a
 * tenth of a second and on any thread. If CUPTI is missing or taken, one line on stderr says so.
 * Call once, on a thread of the program's: it loads a library. */
void cupti_start(void (*sighted)(const struct event *event));

/* Collects the last records, and makes no CUPTI call afterwards. The calls are made on a thread of
 * ours, so this is safe in a signal handler. Does nothing unless this process started CUPTI. */
void cupti_stop(void);
