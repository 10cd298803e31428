/* What keeps a trace from supporting an all-clear, whatever its stacks do. Keeps no state. */
#pragma once

#include "tools/analysis/leaks/series.h"

enum blind_spot {
    BLIND_ONLY_BLOCKS,
    BLIND_MISSED_ARRAYS,
    BLIND_TOO_SHORT,
    BLIND_LONG_GAP,
    BLIND_NOT_WHOLE,
    BLIND_SNAPSHOT,
    BLIND_SPOTS
};

/* A word for JSON, and a clause that begins with "it", the process, and has the way out. */
extern const struct blind_spot_text {
    const char *key, *reason;
} blind_spot_texts[BLIND_SPOTS];

void blind_spots_find(const struct series_set *set, bool spots[BLIND_SPOTS]);
