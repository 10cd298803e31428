/* Levenshtein distance, for "did you mean" hints. */
#pragma once

#include <stddef.h>

/* The edits that turn the first `typed_length` bytes of `typed` into `known`. Only the first 63
 * bytes of `known` count. */
size_t edit_distance(const char *typed, size_t typed_length, const char *known);
