/* Parses a whole number in a CSV cell, in forms such as 1024, 1,024, 1024.0 and 1.024e+03. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* False if it is negative, has a fraction, has lost digits, or could be read in two ways. */
bool parse_cell_number(const char *text, char decimal_mark, uint64_t *out);
