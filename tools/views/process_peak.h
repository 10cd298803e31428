/* The whole process's peak, and how it differs between two runs, as text and as JSON. */
#pragma once

#include "tools/analysis/stats.h"
#include "tools/output/json.h"

/* A sentence and the largest `top` lines. Prints nothing unless `process_peak.is_notable`. */
void print_process_peak(const struct account_stats *account, uint64_t top);

/* The same for each device, without lines if `top` is 0. */
void print_process_peaks(const struct process_stats *process, uint64_t top);

/* JSON null if the account has no whole-process figure. */
json_t *process_peak_json(const struct account_stats *account, uint64_t top);

/* Each part of the breakdown that changed, with its largest line. Prints nothing if only the memory
 * in use changed. */
void print_process_change(const char *place, const struct process_peak *before,
                          const struct process_peak *after);
