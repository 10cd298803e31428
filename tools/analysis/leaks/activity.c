#include "tools/analysis/leaks/activity.h"

#include "base/macros.h"

enum { GROUPS = 64 }; /* of equal size, by first tick; and in each, as many by last tick */

static int by_first_tick(const void *left, const void *right)
{
    const struct activity *a = left, *b = right;
    return SMALLER_FIRST(a->first_tick, b->first_tick);
}

static int by_last_tick(const void *left, const void *right)
{
    const struct activity *a = left, *b = right;
    return SMALLER_FIRST(a->last_tick, b->last_tick);
}

static struct activity merged(const struct activity *some, const struct activity *end)
{
    struct activity busiest = *some;
    uint64_t in_use_frees = 0;
    for (; some < end; some++) {
        busiest = some->most_frees > busiest.most_frees ? *some : busiest;
        in_use_frees += some->in_use_frees;
    }
    busiest.in_use_frees = in_use_frees;
    return busiest;
}

void activities_merge(activities *all)
{
    if (all->count <= (size_t)GROUPS * GROUPS)
        return;
    ARRAY_SORT(all, by_first_tick);
    size_t kept = 0;
    for (size_t i = 0; i < GROUPS; i++) {
        struct activity *group = all->items + i * all->count / GROUPS;
        size_t count = all->items + (i + 1) * all->count / GROUPS - group;
        array_sort(group, count, sizeof *group, by_last_tick);
        for (size_t j = 0; j < GROUPS; j++)
            all->items[kept++] =
                merged(group + j * count / GROUPS, group + (j + 1) * count / GROUPS);
    }
    all->count = kept;
}
