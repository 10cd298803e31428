/* What a process says on stderr as it ends: where its trace is and, if it fails after running out
 * of memory, why it did. */
#pragma once

#include "trace/oom_report.h"

/* `path` is NULL if there is no whole trace to point to. */
void farewell_say(const struct oom_report *report, const struct ledger *ledger, const char *path,
                  const struct process_end *end);
