#include "base/nearest.h"

#include <string.h>

#include "base/macros.h"
#include "base/units.h"

size_t edit_distance(const char *typed, size_t typed_length, const char *known)
{
    size_t row[64];
    size_t known_length = strnlen(known, COUNT_OF(row) - 1);
    for (size_t k = 0; k <= known_length; k++)
        row[k] = k;
    for (size_t t = 0; t < typed_length; t++) {
        size_t diagonal = row[0]++;
        for (size_t k = 1; k <= known_length; k++) {
            size_t replaced = diagonal + (typed[t] != known[k - 1]);
            diagonal = row[k];
            row[k] = min_u64(replaced, min_u64(row[k], row[k - 1]) + 1);
        }
    }
    return row[known_length];
}
