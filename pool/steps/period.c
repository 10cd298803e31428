#include "pool/steps/period.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/hash.h"

/* The prefix function of Knuth, Morris and Pratt, over the history in reverse. */
struct period period_find(const void *history, period_item_fn *item_ago, uint32_t count,
                          unsigned min_repeats)
{
    struct period found = {0};
    uint32_t *borders = calloc(count, sizeof *borders);
    for (uint32_t age = 1, border = 0; borders && age < count; age++) {
        uint64_t symbol = item_ago(history, age).symbol;
        while (border > 0 && symbol != item_ago(history, border).symbol)
            border = borders[border - 1];
        border += symbol == item_ago(history, border).symbol;
        borders[age] = border;
        struct period period = {age + 1 - border, age + 1};
        if (period.covered >= (uint64_t)min_repeats * period.length)
            found = period;
    }
    free(borders);
    return found;
}

struct period_entry {
    uint64_t hash; /* of the symbols that end here */
    uint64_t live_bytes;
    uint32_t position;
};

static int compare_entries(const void *a, const void *b)
{
    const struct period_entry *left = a, *right = b;
    if (left->hash != right->hash)
        return SMALLER_FIRST(left->hash, right->hash);
    if (left->live_bytes != right->live_bytes)
        return SMALLER_FIRST(left->live_bytes, right->live_bytes);
    return SMALLER_FIRST(left->position, right->position);
}

static struct period_entry entry_at(const struct period_index *index, const void *history,
                                    period_item_fn *item_ago, size_t age)
{
    struct period_entry entry = {HASH_SEED, item_ago(history, age).live_bytes, 0};
    for (size_t i = 0; i < index->match_length; i++)
        entry.hash = hash_word(entry.hash, item_ago(history, age + i).symbol);
    return entry;
}

bool period_index_init(struct period_index *index, const void *history, period_item_fn *item_ago,
                       uint32_t length, unsigned match_length)
{
    struct period_entry *entries = malloc(length * sizeof *entries);
    *index = (struct period_index){entries, entries ? length : 0, match_length};
    for (uint32_t at = 0; entries && at < length; at++) {
        entries[at] = entry_at(index, history, item_ago, length - 1 - at);
        entries[at].position = at;
    }
    if (entries)
        qsort(entries, length, sizeof *entries, compare_entries);
    return entries;
}

void period_index_clear(struct period_index *index)
{
    free(index->entries);
    *index = (struct period_index){0};
}

/* The first entry that doesn't sort before this hash and these bytes. */
static uint32_t lower_bound(const struct period_index *index, uint64_t hash, uint64_t live_bytes)
{
    struct period_entry key = {hash, live_bytes, 0};
    return PARTITION_POINT(i, index->count, compare_entries(&index->entries[i], &key) < 0);
}

uint32_t period_index_find(const struct period_index *index, const void *history,
                           period_item_fn *item_ago, uint64_t tolerance_bytes)
{
    struct period_entry key = entry_at(index, history, item_ago, 0);
    uint64_t hash = key.hash, live_bytes = key.live_bytes;
    const struct period_entry *entries = index->entries;
    uint32_t at = lower_bound(index, hash, live_bytes), position = NO_POSITION;
    if (at < index->count && entries[at].hash == hash &&
        entries[at].live_bytes - live_bytes <= tolerance_bytes) {
        position = entries[at].position;
        tolerance_bytes = entries[at].live_bytes - live_bytes;
    }
    if (at > 0 && entries[at - 1].hash == hash &&
        live_bytes - entries[at - 1].live_bytes <= tolerance_bytes)
        position = entries[lower_bound(index, hash, entries[at - 1].live_bytes)].position;
    return position;
}
