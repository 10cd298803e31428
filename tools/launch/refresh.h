/* Asks the processes that are still recording to bring their traces up to date, so that a command
 * sees their latest events. Call from the main thread. */
#pragma once

#include <stddef.h>

#include "trace/catalog.h"

struct recorded_process {
    const struct process_info *info;
    const char *label;
    bool may_be_running, has_answered; /* set by refresh_traces */
};

/* One that doesn't answer gets a line on stderr, and its trace stays as it is. */
void refresh_traces(struct recorded_process *processes, size_t process_count);
