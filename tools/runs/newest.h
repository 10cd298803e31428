/* Tells runs apart: processes that overlap in time, or share a job id, are one run. */
#pragma once

#include "tools/runs/files.h"

/* Keeps the run whose last process began last, and clears the others' processes. Returns the number
 * of runs that there were. The list must not be empty. */
size_t keep_newest_run(process_list *processes);
