/* Recognises files that are no traces by their first bytes, after decompression. No state. */
#pragma once

#include <stdbool.h>

bool is_pickle(const char *path);
bool is_exported_pickle(const char *path); /* by `mempool export` */

/* What the file is and what to do instead, to follow "FILE is "; NULL if we don't know it. */
const char *other_format_of(const char *path);
