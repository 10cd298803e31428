/* Each allocation, with the few before it, is turned into a symbol in three ways, from the one that
 * is blind to most variation to the one that sees all. The first with a period wins. */
#include "pool/steps/repeat.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/units.h"
#include "pool/steps/recurrence.h"

enum view {
    VIEW_ORIGIN, /* who asked */
    VIEW_SHAPE,  /* and what was freed just before: needs no stacks, and ignores sizes */
    VIEW_SIZE,   /* who asked, and for how much */
    VIEWS
};

static const struct {
    unsigned context;    /* allocations in a symbol; it divides 64 */
    uint64_t min_period; /* any one call repeats, so that counts only if its size does */
} views[VIEWS] = {[VIEW_ORIGIN] = {2, 2}, [VIEW_SHAPE] = {4, 2}, [VIEW_SIZE] = {2, 1}};

enum { MAX_FREES_TOLD_APART = 4 };

/* Where the sequence has got to. */
struct place {
    uint64_t position;
    uint64_t freed_at;
    uint64_t frees;         /* since the last allocation */
    uint64_t age_magnitude; /* of the last of those */
    uint64_t recent[VIEWS]; /* some bits of each of the last few allocations */
};

struct repeat {
    struct place place;
    struct recurrence recurrences[VIEWS]; /* emptied on settling */
    bool settled;
    enum view view;
    uint64_t anchor;
    struct repeat_found found;
};

struct repeat *repeat_create(void)
{
    struct repeat *repeat = calloc(1, sizeof *repeat);
    for (int view = 0; repeat && view < VIEWS; view++)
        repeat->recurrences[view] = recurrence_empty();
    return repeat;
}

static void stop_watching(struct repeat *repeat)
{
    for (int view = 0; view < VIEWS; view++)
        recurrence_clear(&repeat->recurrences[view]);
}

void repeat_destroy(struct repeat *repeat)
{
    if (repeat)
        stop_watching(repeat);
    free(repeat);
}

static uint64_t next_symbol(struct place *place, enum view view, const struct repeat_alloc *alloc)
{
    uint64_t shape = place->age_magnitude << 8 | min_u64(place->frees, MAX_FREES_TOLD_APART);
    uint64_t detail = view == VIEW_SHAPE ? shape : view == VIEW_SIZE ? alloc->size : 0;
    unsigned bits = 64 / views[view].context;
    uint64_t token = hash_word(hash_word(HASH_SEED, alloc->origin), detail);
    place->recent[view] = place->recent[view] << bits | token >> (64 - bits);
    return hash_word(HASH_SEED, place->recent[view]);
}

bool repeat_alloc(struct repeat *repeat, const struct repeat_alloc *alloc)
{
    struct place *place = &repeat->place;
    struct sighting sighting = {place->position, place->freed_at, alloc->live_bytes,
                                alloc->backward};
    bool begins = repeat->settled && next_symbol(place, repeat->view, alloc) == repeat->anchor;
    for (int view = 0; !repeat->settled && view < VIEWS; view++)
        recurrence_note(&repeat->recurrences[view], next_symbol(place, view, alloc), &sighting);
    place->position++;
    place->frees = place->age_magnitude = 0;
    return begins;
}

void repeat_free(struct repeat *repeat, uint64_t age)
{
    repeat->place.freed_at = repeat->place.position + 1;
    repeat->place.frees++;
    repeat->place.age_magnitude = age ? 64 - __builtin_clzll(age) : 0;
}

bool repeat_settle(struct repeat *repeat, struct repeat_found *found)
{
    struct sighting now = {.position = repeat->place.position, .freed_at = repeat->place.freed_at};
    for (int view = 0; !repeat->settled && view < VIEWS; view++) {
        repeat->view = view;
        repeat->settled =
            recurrence_choose(&repeat->recurrences[view], &now, views[view].min_period,
                              &repeat->anchor, &repeat->found);
    }
    if (repeat->settled) {
        stop_watching(repeat);
        *found = repeat->found;
    }
    return repeat->settled;
}

void repeat_rewind(struct repeat *repeat)
{
    repeat->place = (struct place){0};
}
