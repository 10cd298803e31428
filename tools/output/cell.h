/* Writes text into a CSV file, safely for spreadsheets and terminals. */
#pragma once

#include <stdio.h>

/* Writes one cell, without a comma, in quotes if it needs them. Text that a spreadsheet would run
 * as a formula gets an apostrophe in front, and control characters other than tabs and line breaks
 * become '?'. */
void cell_write(FILE *file, const char *text);
