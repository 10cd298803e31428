/* Groups processes into runs. They are one run if one `mempool run` started them, if they share a
 * launcher's job id, or if they overlap in time. */
#pragma once

#include "tools/runs/files.h"

/* Keeps the run whose last process began last, and clears the others' processes. Returns the number
 * of runs that there were. The list must not be empty. */
size_t keep_newest_run(process_list *processes);
