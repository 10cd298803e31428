/* Writes a survey in Prometheus's text format, version 0.0.4. A figure that isn't known is left
 * out, never 0. Call from the main thread. */
#pragma once

#include <stdio.h>

#include "tools/live/survey.h"

/* Each process has at most `most_lines` series in each metric that is labelled by line. */
void prometheus_write(FILE *file, const struct survey *survey, uint64_t most_lines);
