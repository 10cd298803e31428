/* A survey as `mempool top --json` prints it. Call from the main thread. */
#pragma once

#include "tools/live/survey.h"
#include "tools/output/json.h"

/* A new reference. Each ranking has at most `most_lines`. */
json_t *survey_json(const struct survey *survey, uint64_t most_lines);
