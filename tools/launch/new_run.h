/* What `mempool run` leaves for the commands that later read its traces: an id that ties its
 * processes together, and a sign that any traces already in the folder are from earlier runs. */
#pragma once

/* Call just before exec. `trace_pattern` is MEMPOOL_TRACE, or NULL if that is off; a relative one
 * is made absolute. Under an outer `mempool run`, this is part of that run. */
void new_run_begin(const char *trace_pattern);
