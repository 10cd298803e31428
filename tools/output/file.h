/* The file that -o names. It is written beside its place and renamed when it is whole, so a failure
 * leaves what was there before. "-" is standard output; pipes and devices are written directly. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/* Calls `print` to fill the file. False after one line on stderr, which `print` gives if it is the
 * one that fails; it need not check its writes. Call from one thread at a time. */
bool output_write(const char *path, bool (*print)(FILE *file, void *context), void *context);
