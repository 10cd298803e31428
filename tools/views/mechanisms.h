/* The mechanisms that were found, as text and JSON. The caller frees each sentence and owns each
 * JSON reference. */
#pragma once

#include "tools/analysis/mechanisms.h"
#include "tools/output/json.h"

/* What it costs, where, and how it works. */
char *mechanism_sentence(const struct mechanism_finding *finding);

/* That, and its way out. */
void print_mechanism(const struct mechanism_finding *finding);

/* Each after an empty line; with `only_memory`, not for those that cost time. */
void print_mechanisms(const mechanism_findings *findings, bool only_memory);

/* [{"mechanism", "explanation", "advice", "line", "bytes", "dur_ns", ...}]. */
json_t *mechanisms_json(const mechanism_findings *findings);
