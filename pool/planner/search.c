/* Backtracking search, for small, tight problems. Each unplaced item has a *floor*, the lowest
 * offset still open to it, and each section a *level*, the lowest floor in it. A choice takes an
 * item in a valley (a local minimum) of the levels and places it at its floor; on backtracking, it
 * raises that floor instead. A section fails when its unplaced bytes don't fit above its level. The
 * sections that fail most are filled first. */
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/units.h"
#include "pool/planner/problem.h"

#define PLACED UINT64_MAX /* as a floor; as a level, the section is finished */
#define NONE UINT32_MAX

enum {
    MAX_ITEMS = 4096,        /* each choice looks at every item */
    CHOICES_PER_ITEM = 4,    /* then a restart pays better than going on */
    TRAIL_ENTRIES = 1 << 21, /* of the undo log; a full one also causes a restart */
    GRAINS = 4096,           /* scores count sizes in this many parts of the capacity */
    MIN_ROOM_GRAINS = 64,    /* so that failures still count among full sections */
    WORK_PER_SCAN = 10,
};

struct interval {
    uint32_t first;
    uint32_t end;
};

struct choice {
    uint32_t item;
    uint32_t trail_length;
    struct interval changed;  /* the sections whose level or bytes it changed */
    struct interval conflict; /* why placing failed; empty until its floor is raised */
};

struct undo_entry {
    uint64_t *at;
    uint64_t was;
};

struct search {
    struct plan_problem *problem;
    uint64_t capacity, grain;
    uint64_t *floors, *priority;                  /* of each item */
    uint64_t *levels, *unplaced_bytes, *failures; /* of each section */
    bool *stale;                                  /* its level may have risen */
    uint32_t *starts, *members; /* section s has members[starts[s]] to members[starts[s + 1] - 1] */
    struct choice *choices;
    struct undo_entry *trail;
    uint32_t depth, trail_length;
};

static bool overlap(struct interval a, struct interval b)
{
    return a.first < b.end && b.first < a.end;
}

static struct interval hull(struct interval a, struct interval b)
{
    return (struct interval){min_u64(a.first, b.first), max_u64(a.end, b.end)};
}

static struct interval interval_of(const struct search *search, uint32_t item)
{
    return (struct interval){search->problem->items[item].first, search->problem->items[item].end};
}

static void set(struct search *search, uint64_t *at, uint64_t value)
{
    search->trail[search->trail_length++] = (struct undo_entry){at, *at};
    *at = value;
}

static void undo(struct search *search, uint32_t trail_length)
{
    while (search->trail_length > trail_length) {
        struct undo_entry change = search->trail[--search->trail_length];
        *change.at = change.was;
    }
}

static void raise_floor(struct search *search, uint32_t item, uint64_t floor)
{
    struct interval interval = interval_of(search, item);
    uint64_t was = search->floors[item];
    for (uint32_t s = interval.first; s < interval.end; s++)
        search->stale[s] |= search->levels[s] == was;
    set(search, &search->floors[item], floor);
    search->problem->work_left -= WORK_PER_SCAN + interval.end - interval.first;
}

/* Recomputes the stale levels. Returns a section that fails, or NONE. */
static uint32_t propagate(struct search *search, struct choice *choice)
{
    uint32_t failed = NONE;
    for (uint32_t s = 0; s < search->problem->sections; s++) {
        if (!search->stale[s])
            continue;
        search->stale[s] = false;
        uint64_t level = PLACED;
        for (uint32_t m = search->starts[s]; m < search->starts[s + 1]; m++)
            level = min_u64(level, search->floors[search->members[m]]);
        search->problem->work_left -= WORK_PER_SCAN + search->starts[s + 1] - search->starts[s];
        if (level == search->levels[s])
            continue;
        set(search, &search->levels[s], level);
        choice->changed = hull(choice->changed, (struct interval){s, s + 1});
        if (level != PLACED && level + search->unplaced_bytes[s] > search->capacity) {
            search->failures[s]++;
            failed = s;
        }
    }
    search->problem->work_left -= 2 * search->problem->count + 4 * search->problem->sections;
    return failed;
}

static uint32_t place(struct search *search, struct choice *choice)
{
    struct plan_problem *problem = search->problem;
    struct interval interval = interval_of(search, choice->item);
    uint64_t offset = search->floors[choice->item], size = problem->items[choice->item].size;
    problem->offsets[choice->item] = offset;
    raise_floor(search, choice->item, PLACED);
    for (uint32_t s = interval.first; s < interval.end; s++)
        set(search, &search->unplaced_bytes[s], search->unplaced_bytes[s] - size);
    for (uint32_t i = 0; i < problem->count; i++)
        if (overlap(interval, interval_of(search, i)) && search->floors[i] < offset + size)
            raise_floor(search, i, offset + size);
    return propagate(search, choice);
}

/* The alternative to `place`: the item must then lie on top of another that is still unplaced. */
static uint32_t postpone(struct search *search, struct choice *choice)
{
    const struct plan_problem *problem = search->problem;
    struct interval interval = interval_of(search, choice->item);
    uint64_t floor = PLACED;
    for (uint32_t i = 0; i < problem->count; i++)
        if (i != choice->item && overlap(interval, interval_of(search, i)) &&
            search->floors[i] != PLACED)
            floor = min_u64(floor, search->floors[i] + problem->items[i].size);
    if (floor > search->capacity - problem->items[choice->item].size)
        return interval.first;
    raise_floor(search, choice->item, floor);
    return propagate(search, choice);
}

/* The section in a valley with the least room for how often it has failed; NONE when finished. */
static uint32_t tightest_section(const struct search *search, struct interval *valley)
{
    const uint64_t *levels = search->levels;
    uint32_t sections = search->problem->sections, tightest = NONE;
    uint64_t least = UINT64_MAX;
    for (uint32_t first = 0, end = 0; first < sections; first = end) {
        while (end < sections && levels[end] == levels[first])
            end++;
        if (levels[first] == PLACED || (first > 0 && levels[first - 1] < levels[first]) ||
            (end < sections && levels[end] < levels[first]))
            continue;
        for (uint32_t s = first; s < end; s++) {
            uint64_t room = search->capacity - levels[s] - search->unplaced_bytes[s];
            uint64_t score = (room + MIN_ROOM_GRAINS * search->grain) / (1 + search->failures[s]);
            if (score < least) {
                least = score;
                tightest = s;
                *valley = (struct interval){first, end};
            }
        }
    }
    return tightest;
}

static uint32_t best_item(const struct search *search, uint32_t section, struct interval valley)
{
    uint32_t best = NONE;
    uint64_t most = 0;
    for (uint32_t m = search->starts[section]; m < search->starts[section + 1]; m++) {
        uint32_t item = search->members[m];
        struct interval interval = interval_of(search, item);
        int flush_sides = (interval.first == valley.first) + (interval.end == valley.end);
        uint64_t priority = search->priority[item] << flush_sides;
        if (search->floors[item] == search->levels[section] && priority >= most) {
            most = priority;
            best = item;
        }
    }
    return best;
}

/* Backjumps to the latest choice that had a part in the failure, and takes its alternative. */
static bool backtrack(struct search *search, uint32_t failed)
{
    struct interval conflict = {failed, failed + 1};
    for (; search->depth > 0; search->depth--) {
        struct choice *choice = &search->choices[search->depth - 1];
        undo(search, choice->trail_length);
        if (!overlap(choice->changed, conflict))
            continue;
        if (choice->conflict.end == 0) {
            choice->conflict = conflict;
            choice->changed = interval_of(search, choice->item);
            failed = postpone(search, choice);
            if (failed == NONE)
                return true;
            conflict = hull(conflict, (struct interval){failed, failed + 1});
        }
        conflict = hull(conflict, hull(choice->conflict, interval_of(search, choice->item)));
    }
    return false;
}

static bool descend(struct search *search)
{
    struct plan_problem *problem = search->problem;
    uint32_t most_per_choice = problem->count + 2 * problem->sections;
    for (uint32_t left = CHOICES_PER_ITEM * problem->count; left > 0; left--) {
        struct interval valley = {0};
        uint32_t section = tightest_section(search, &valley);
        if (section == NONE)
            return true;
        if (search->trail_length + most_per_choice > TRAIL_ENTRIES || !plan_may_go_on(problem))
            return false;
        uint32_t item = best_item(search, section, valley);
        struct choice *choice = &search->choices[search->depth++];
        *choice = (struct choice){item, search->trail_length, interval_of(search, item), {0}};
        uint32_t failed = place(search, choice);
        if (failed != NONE && !backtrack(search, failed))
            return false;
    }
    return false;
}

static void restart(struct search *search)
{
    struct plan_problem *problem = search->problem;
    undo(search, 0);
    search->depth = 0;
    memset(search->failures, 0, problem->sections * sizeof *search->failures);
    bool by_area = plan_random(problem) % 2;
    for (uint32_t i = 0; i < problem->count; i++) {
        const struct plan_item *item = &problem->items[i];
        uint64_t weight = by_area ? 1 + item->size / search->grain : 1;
        uint64_t jitter = PLAN_RANDOM_END + plan_random(problem);
        search->priority[i] = (item->end - item->first) * weight * jitter;
    }
}

static void list_members(struct search *search)
{
    struct plan_problem *problem = search->problem;
    problem->work_left -= (int64_t)problem->count * problem->sections;
    uint32_t count = 0;
    for (uint32_t s = 0; s < problem->sections; s++) {
        for (uint32_t i = 0; i < problem->count; i++)
            if (overlap(interval_of(search, i), (struct interval){s, s + 1}))
                search->members[count++] = i;
        search->starts[s + 1] = count;
    }
}

bool plan_can_search(const struct plan_problem *problem)
{
    return problem->count <= MAX_ITEMS && !problem->has_fixed;
}

bool plan_search(struct plan_problem *problem, uint64_t capacity, int64_t work)
{
    size_t count = problem->count, sections = problem->sections;
    struct search search = {
        .problem = problem,
        .capacity = capacity,
        .grain = capacity / GRAINS + 1,
        .floors = plan_array(problem, count, sizeof(uint64_t)),
        .priority = plan_array(problem, count, sizeof(uint64_t)),
        .levels = plan_array(problem, sections, sizeof(uint64_t)),
        .unplaced_bytes = plan_array(problem, sections, sizeof(uint64_t)),
        .failures = plan_array(problem, sections, sizeof(uint64_t)),
        .stale = plan_array(problem, sections, sizeof(bool)),
        .starts = plan_array(problem, sections + 1, sizeof(uint32_t)),
        .members = plan_array(problem, count * sections, sizeof(uint32_t)),
        .choices = plan_array(problem, CHOICES_PER_ITEM * count, sizeof(struct choice)),
        .trail = plan_array(problem, TRAIL_ENTRIES, sizeof(struct undo_entry)),
    };
    bool found = false;
    int64_t stop_at = problem->work_left - work;
    if (!problem->out_of_memory) {
        list_members(&search);
        memcpy(search.unplaced_bytes, problem->live_bytes, sections * sizeof(uint64_t));
    }
    while (!found && problem->work_left > stop_at && plan_may_go_on(problem)) {
        restart(&search);
        found = descend(&search);
    }
    void *arrays[] = {search.floors,   search.priority, search.levels, search.unplaced_bytes,
                      search.failures, search.stale,    search.starts, search.members,
                      search.choices,  search.trail};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        free(arrays[i]);
    return found;
}
