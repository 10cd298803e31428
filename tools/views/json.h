/* The stats of a run as JSON. Each function returns a new reference; `top` caps each ranking. */
#pragma once

#include "tools/analysis/ranks.h"
#include "tools/output/json.h"

/* {"line", "file", "number", "function"}, for the caller to add figures to; null for NULL. */
json_t *line_json(const struct line *line);

/* The frames' names, innermost first. */
json_t *stack_json(const line_list *frames);

/* {"label", "trace", "host", "pid", "rank", "role", "job", "argv", "pool", "offset_ns"}. */
json_t *process_json(const struct process *process);

/* What `mempool stats --json` prints. */
json_t *stats_json(const struct run_stats *stats, const struct ranks *ranks, uint64_t top);

/* One account at its peak: when, the ledger, lines and scopes. */
json_t *peak_json(const struct account_stats *account, uint64_t top);

/* The diagnosis; null if nothing failed. */
json_t *failure_json(const struct failure_stats *failure, uint64_t top);

/* {"groups", "shared_gpus", "stray_contexts", "first_to_fail"}. */
json_t *ranks_json(const struct ranks *ranks, uint64_t top);

/* {"mem", "dev"}, for the caller to add to. */
json_t *account_json(const struct account_stats *account);

/* {"total_bytes", "shares", "remainder_bytes"}; the last is null without the driver's figure. */
json_t *breakdown_json(const struct breakdown *breakdown);

/* The stretches in summary: [{"from_ns", "to_ns", "reason"}]. */
json_t *gaps_json(const struct gap *gaps, size_t count);
json_t *notices_json(void);
