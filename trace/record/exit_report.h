/* What a process says on stderr as it ends: where its trace is and, if it fails after running out
 * of memory, why it did. */
#pragma once

#include "trace/oom/report.h"

/* For the forked child of a process with a trace, such as a data loader's worker: one line from the
 * parent is enough, so the child prints only if it fails. */
void exit_report_leave_to_parent(void);

/* `path` is NULL if there is no whole trace to point to. */
void exit_report_print(const struct oom_report *report, const struct ledger *ledger,
                       const char *path, const struct process_end *end);
