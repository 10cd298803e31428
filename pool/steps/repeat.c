/* Hashes each allocation, with the few before it, into a symbol. There are three encodings, from
 * the one that ignores most variation to the one that ignores none. The first that recurs wins. */
#include "pool/steps/repeat.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/units.h"
#include "pool/steps/recurrence.h"

enum symbol_encoding {
    BY_ORIGIN, /* the call site */
    BY_FREES,  /* and the frees just before it: needs no stacks, and ignores sizes */
    BY_SIZE,   /* the call site and the size */
    ENCODINGS
};

static const struct {
    unsigned context;    /* allocations in a symbol; it divides 64 */
    uint64_t min_period; /* one call in a loop counts as a step only if its size repeats */
} encodings[ENCODINGS] = {[BY_ORIGIN] = {2, 2}, [BY_FREES] = {4, 2}, [BY_SIZE] = {2, 1}};

enum { MAX_FREES_COUNTED = 4 };

/* The position in the sequence, and what the next symbols depend on. */
struct cursor {
    uint64_t position;
    uint64_t freed_at;
    uint64_t frees;             /* since the last allocation */
    uint64_t age_magnitude;     /* log2 of the age of the last block freed */
    uint64_t recent[ENCODINGS]; /* some bits of each of the last few allocations */
};

struct repeat {
    struct cursor cursor;
    struct recurrence recurrences[ENCODINGS]; /* emptied on settling */
    bool has_anchor;
    enum symbol_encoding encoding;
    uint64_t anchor;
    struct repeat_found found;
};

struct repeat *repeat_create(void)
{
    struct repeat *repeat = calloc(1, sizeof *repeat);
    for (int encoding = 0; repeat && encoding < ENCODINGS; encoding++)
        repeat->recurrences[encoding] = recurrence_empty();
    return repeat;
}

static void clear_statistics(struct repeat *repeat)
{
    for (int encoding = 0; encoding < ENCODINGS; encoding++)
        addr_map_clear(&repeat->recurrences[encoding].symbols);
}

void repeat_destroy(struct repeat *repeat)
{
    if (repeat)
        clear_statistics(repeat);
    free(repeat);
}

static uint64_t next_symbol(struct cursor *cursor, enum symbol_encoding encoding,
                            const struct repeat_alloc *alloc)
{
    uint64_t frees = cursor->age_magnitude << 8 | min_u64(cursor->frees, MAX_FREES_COUNTED);
    uint64_t detail = encoding == BY_FREES ? frees : encoding == BY_SIZE ? alloc->size : 0;
    unsigned bits = 64 / encodings[encoding].context;
    uint64_t token = hash_word(hash_word(HASH_SEED, alloc->origin), detail);
    cursor->recent[encoding] = cursor->recent[encoding] << bits | token >> (64 - bits);
    return hash_word(HASH_SEED, cursor->recent[encoding]);
}

bool repeat_alloc(struct repeat *repeat, const struct repeat_alloc *alloc)
{
    struct cursor *cursor = &repeat->cursor;
    struct occurrence occurrence = {cursor->position, cursor->freed_at, alloc->live_bytes,
                                    alloc->backward};
    bool begins =
        repeat->has_anchor && next_symbol(cursor, repeat->encoding, alloc) == repeat->anchor;
    for (int encoding = 0; !repeat->has_anchor && encoding < ENCODINGS; encoding++)
        recurrence_note(&repeat->recurrences[encoding], next_symbol(cursor, encoding, alloc),
                        &occurrence);
    cursor->position++;
    cursor->frees = cursor->age_magnitude = 0;
    return begins;
}

void repeat_free(struct repeat *repeat, uint64_t age)
{
    repeat->cursor.freed_at = repeat->cursor.position + 1;
    repeat->cursor.frees++;
    repeat->cursor.age_magnitude = age ? 64 - __builtin_clzll(age) : 0;
}

bool repeat_pick_anchor(struct repeat *repeat, struct repeat_found *found)
{
    struct occurrence now = {.position = repeat->cursor.position,
                             .freed_at = repeat->cursor.freed_at};
    for (int encoding = 0; !repeat->has_anchor && encoding < ENCODINGS; encoding++) {
        repeat->encoding = encoding;
        repeat->has_anchor =
            recurrence_choose(&repeat->recurrences[encoding], &now, encodings[encoding].min_period,
                              &repeat->anchor, &repeat->found);
    }
    if (repeat->has_anchor) {
        clear_statistics(repeat);
        *found = repeat->found;
    }
    return repeat->has_anchor;
}

void repeat_rewind(struct repeat *repeat)
{
    repeat->cursor = (struct cursor){0};
}
