/* The part of pattern.h that says which ops of the step use each block. */
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "pool/swap/pattern.h"

enum { SELDOM_SHARE = 8 };

void pattern_note_use(struct pattern *pattern, uint32_t logical_id)
{
    if (GROW_TO_HOLD(pattern->uses, pattern->use_capacity, pattern->use_count, pattern->length))
        pattern->uses[pattern->use_count++] = (uint64_t)logical_id << 32 | pattern->position;
}

static int compare_uses(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return SMALLER_FIRST(left, right);
}

/* The uses are still in the order of their ops. */
static void count_long_lived_ops(struct pattern *pattern)
{
    uint32_t counted = NEVER;
    for (const uint64_t *use = pattern->uses; use < pattern->uses + pattern->use_count; use++) {
        if (*use >> 32 < FIRST_LONG_LIVED_ID || (uint32_t)*use == counted)
            continue;
        counted = (uint32_t)*use;
        struct signature_counts *counts =
            addr_map_get(&pattern->signatures, pattern->ops[counted].signature);
        if (counts)
            counts->long_lived_ops++;
    }
}

void pattern_index_uses(struct pattern *pattern, const uint32_t *renamed)
{
    if (pattern->use_count == 0)
        return;
    count_long_lived_ops(pattern);
    for (size_t i = 0; renamed && i < pattern->use_count; i++) {
        uint64_t *use = &pattern->uses[i], logical_id = *use >> 32;
        if (logical_id >= FIRST_LONG_LIVED_ID)
            *use = (uint64_t)renamed[logical_id - FIRST_LONG_LIVED_ID] << 32 | (uint32_t)*use;
    }
    qsort(pattern->uses, pattern->use_count, sizeof *pattern->uses, compare_uses);
}

static size_t uses_before(const struct pattern *pattern, uint32_t logical_id, uint32_t position)
{
    uint64_t key = (uint64_t)logical_id << 32 | position;
    return PARTITION_POINT(i, pattern->use_count, pattern->uses[i] < key);
}

bool pattern_seldom_uses_long_lived(const struct pattern *pattern, uint64_t signature)
{
    const struct signature_counts *counts = addr_map_get(&pattern->signatures, signature);
    return counts && counts->long_lived_ops < counts->ops / SELDOM_SHARE;
}

void pattern_drop_stale_uses(struct pattern *pattern, uint32_t logical_id)
{
    uint64_t *uses = pattern->uses;
    size_t first = uses_before(pattern, logical_id, 0), kept = first;
    size_t end = uses_before(pattern, logical_id, pattern->length);
    for (size_t i = first; i < end; i++)
        if (!pattern_seldom_uses_long_lived(pattern, pattern->ops[(uint32_t)uses[i]].signature))
            uses[kept++] = uses[i];
    if (kept == first || kept == end)
        return;
    memmove(uses + kept, uses + end, (pattern->use_count - end) * sizeof *uses);
    pattern->use_count -= end - kept;
}

/* The position of the block's first use from `from` on, or NEVER. */
static uint32_t first_use(const struct pattern *pattern, uint32_t logical_id, uint32_t from)
{
    size_t at = uses_before(pattern, logical_id, from);
    bool found = at < pattern->use_count && pattern->uses[at] >> 32 == logical_id;
    return found ? (uint32_t)pattern->uses[at] : NEVER;
}

uint32_t pattern_next_use(const struct pattern *pattern, uint32_t logical_id)
{
    uint32_t position = first_use(pattern, logical_id, pattern->position);
    if (position != NEVER)
        return position - pattern->position;
    position = first_use(pattern, logical_id, 0);
    return position == NEVER ? NEVER : position + pattern->length - pattern->position;
}

uint32_t pattern_last_use(const struct pattern *pattern, uint32_t logical_id)
{
    size_t at = uses_before(pattern, logical_id, pattern->position);
    if (at > uses_before(pattern, logical_id, 0))
        return pattern->position - (uint32_t)pattern->uses[at - 1];
    at = uses_before(pattern, logical_id, pattern->length);
    return pattern->position + pattern->length - (uint32_t)pattern->uses[at - 1];
}

bool pattern_has_one_user(const struct pattern *pattern, uint32_t logical_id)
{
    uint32_t first = first_use(pattern, logical_id, 0);
    for (uint32_t use = first; use != NEVER; use = first_use(pattern, logical_id, use + 1))
        if (pattern->ops[use].signature != pattern->ops[first].signature)
            return false;
    return first != NEVER;
}
