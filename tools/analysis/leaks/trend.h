/* Whether one series keeps growing, and how fast. A leak is a steady rate of gains, so the gains
 * are tested against a Poisson process: they must not thin out, as a cache's do, nor stop while the
 * loop that made them goes on. Keeps no state. */
#pragma once

#include "tools/analysis/leaks/window.h"

enum verdict { VERDICT_NONE, VERDICT_LEVELS_OFF, VERDICT_UNKNOWN, VERDICT_GROWS }; /* worst last */

struct trend {
    enum verdict verdict;
    enum view view;          /* that showed it */
    struct instant from, to; /* its first and last gain */
    double gained_bytes;     /* between them */
    struct amount live;      /* what had stayed by the last */
    struct growth growth;
};

struct trend trend_of(const struct series_set *set, const struct series *series);

/* The same test of VIEW_CEILING, for memory that is always freed but is more each time. Inputs that
 * are sorted by length look the same, so the verdict is VERDICT_UNKNOWN at worst. */
struct trend trend_of_highs(const struct series_set *set, const struct series *series);
