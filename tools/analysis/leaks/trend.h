/* Whether one series keeps growing, and how fast: the worst verdict on any window of its views.
 * Keeps no state. */
#pragma once

#include "tools/analysis/leaks/window.h"

struct trend {
    enum verdict verdict;
    enum view view;          /* that showed it */
    struct instant from, to; /* its first and last gain */
    double gained_bytes;     /* between them */
    struct amount live;      /* what had stayed by the last */
    struct growth growth;
};

struct trend trend_of(const struct series_set *set, const struct series *series);

/* The same test of VIEW_CEILING and VIEW_LARGEST, for memory that is always freed but is more each
 * time. Inputs that are sorted by length look the same, so the verdict is VERDICT_UNKNOWN at worst.
 */
struct trend trend_of_highs(const struct series_set *set, const struct series *series);
