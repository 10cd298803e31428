/* The answer of `fit`, as text and JSON. */
#pragma once

#include "tools/analysis/fit/fit.h"
#include "tools/output/json.h"

void print_fit(const struct fit *fit);
json_t *fit_json(const struct fit *fit);
