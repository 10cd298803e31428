/* Two runs side by side, as text and as JSON. `top` caps the lines; the caller owns the JSON. */
#pragma once

#include "tools/analysis/compare/diff.h"
#include "tools/output/json.h"

void print_diff(const place_changes *changes, uint64_t top);
json_t *diff_json(const place_changes *changes, uint64_t top);
