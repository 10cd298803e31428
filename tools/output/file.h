/* Writes the file that -o names, atomically: a temporary file beside it is renamed when complete,
 * so a failure leaves the old one. "-" is standard output; pipes and devices are written
 * directly. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

bool output_is_stdout(const char *path); /* false for NULL */

/* Calls `print` to fill the file; it need not check its writes, but reports its own failures. False
 * after one line on stderr. Call output_is_safe_to_write first, and from one thread. */
bool output_write(const char *path, bool (*print)(FILE *file, void *context), void *context);
