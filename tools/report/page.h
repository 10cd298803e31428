/* The report's one HTML file: the page that the build embeds, with a survey's data in it. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/* For output_write; `survey` is a struct survey, which is thinned until the file is small. */
bool page_print(FILE *file, void *survey);
