/* Writes the report's one HTML file: the page that the build embeds, with a run's data in it. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/* For output_write; `report` is a struct run_report, which is thinned until the file is small. */
bool page_print(FILE *file, void *report);
