/* The whole process's peak, and how it differs between two runs, as text and as JSON. */
#pragma once

#include "tools/analysis/stats.h"
#include "tools/output/json.h"

/* The sentence and the largest `top` lines. Nothing unless the peak is notable. */
void print_process_peak(const struct account_stats *account, uint64_t top);

/* The same for each device, without lines if `top` is 0. */
void print_process_peaks(const struct process_stats *process, uint64_t top);

/* Null for memory that has none. */
json_t *process_peak_json(const struct account_stats *account, uint64_t top);

/* Each share that changed, with the line that has most of it. Nothing if none changed by much. */
void print_process_change(const char *place, const struct process_peak *before,
                          const struct process_peak *after);
