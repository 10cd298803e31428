#include "tools/analysis/fit/torch_cache.h"

#include <stdlib.h>
#include <string.h>

#include "base/bitset.h"
#include "base/units.h"
#include "pool/size_class.h"
#include "tools/alloc.h"
#include "tools/torch_sizes.h"

struct cached_block {
    uint64_t bytes, offset;
    int64_t segment;        /* in order of address */
    uint32_t before, after; /* its neighbours in the segment, or 0 */
    bool is_small, is_free;
};

typedef ARRAY_OF(uint32_t) block_ids;

/* Free blocks are listed by size class, so that a list stays short however many there are. */
enum { LIST_BITS = 6, LISTS = 64 << LIST_BITS };

struct free_blocks {
    block_ids lists[LISTS]; /* largest class first; each in order of size, then of address */
    struct bitset in_use;   /* the lists that aren't empty */
};

struct torch_cache {
    ARRAY_OF(struct cached_block) blocks; /* by id; the first is unused */
    block_ids spare_ids;
    struct free_blocks pools[2]; /* by is_small */
    uint64_t limit_bytes, reserved_bytes, peak_bytes;
    int64_t last_segment, direction;
};

struct torch_cache *torch_cache_new(uint64_t limit_bytes, bool addresses_fall)
{
    struct torch_cache *cache = must_calloc(1, sizeof *cache);
    cache->limit_bytes = limit_bytes;
    cache->direction = addresses_fall ? -1 : 1;
    for (struct free_blocks *pool = cache->pools; pool < cache->pools + 2; pool++)
        must(bitset_create(&pool->in_use, LISTS) ? pool : NULL);
    ARRAY_PUSH(&cache->blocks);
    return cache;
}

void torch_cache_destroy(struct torch_cache *cache)
{
    free(cache->blocks.items);
    free(cache->spare_ids.items);
    for (struct free_blocks *pool = cache->pools; pool < cache->pools + 2; pool++) {
        for (size_t i = 0; i < LISTS; i++)
            free(pool->lists[i].items);
        bitset_destroy(&pool->in_use);
    }
    free(cache);
}

static bool precedes(const struct cached_block *a, const struct cached_block *b)
{
    if (a->bytes != b->bytes)
        return a->bytes < b->bytes;
    return a->segment != b->segment ? a->segment < b->segment : a->offset < b->offset;
}

static unsigned list_number(const struct cached_block *block)
{
    return LISTS - 1 - log_scale(block->bytes, LIST_BITS);
}

/* The first place in the list that doesn't precede the block. */
static size_t place_in(const struct torch_cache *cache, const block_ids *list,
                       const struct cached_block *block)
{
    return PARTITION_POINT(i, list->count, precedes(&cache->blocks.items[list->items[i]], block));
}

static void list_block(struct torch_cache *cache, uint32_t id)
{
    struct cached_block *block = &cache->blocks.items[id];
    struct free_blocks *pool = &cache->pools[block->is_small];
    block_ids *list = &pool->lists[list_number(block)];
    size_t place = place_in(cache, list, block);
    ARRAY_PUSH(list);
    memmove(&list->items[place + 1], &list->items[place], (list->count - 1 - place) * sizeof id);
    list->items[place] = id;
    bitset_add(&pool->in_use, list_number(block));
    block->is_free = true;
}

static void unlist_block(struct torch_cache *cache, uint32_t id)
{
    struct cached_block *block = &cache->blocks.items[id];
    struct free_blocks *pool = &cache->pools[block->is_small];
    block_ids *list = &pool->lists[list_number(block)];
    size_t place = place_in(cache, list, block);
    memmove(&list->items[place], &list->items[place + 1], (--list->count - place) * sizeof id);
    if (!list->count)
        bitset_remove(&pool->in_use, list_number(block));
    block->is_free = false;
}

/* The first free block that doesn't precede `wanted`, or 0. */
static uint32_t best_fit(const struct torch_cache *cache, const struct cached_block *wanted)
{
    const struct free_blocks *pool = &cache->pools[wanted->is_small];
    const block_ids *list = &pool->lists[list_number(wanted)];
    size_t place = place_in(cache, list, wanted);
    if (place < list->count)
        return list->items[place];
    uint64_t larger = bitset_floor(&pool->in_use, list_number(wanted) - 1);
    return larger == BITSET_NONE ? 0 : pool->lists[larger].items[0];
}

static uint32_t add_block(struct torch_cache *cache, struct cached_block block)
{
    if (!cache->spare_ids.count) {
        *ARRAY_PUSH(&cache->blocks) = block;
        return cache->blocks.count - 1;
    }
    uint32_t id = cache->spare_ids.items[--cache->spare_ids.count];
    cache->blocks.items[id] = block;
    return id;
}

static void release_unused_segments(struct torch_cache *cache)
{
    for (uint32_t id = 1; id < cache->blocks.count; id++) {
        const struct cached_block *block = &cache->blocks.items[id];
        if (block->is_free && !block->before && !block->after) {
            unlist_block(cache, id);
            cache->reserved_bytes -= block->bytes;
            *ARRAY_PUSH(&cache->spare_ids) = id;
        }
    }
}

static uint32_t add_segment(struct torch_cache *cache, struct cached_block wanted)
{
    uint64_t bytes = torch_segment_bytes(wanted.bytes);
    if (bytes > cache->limit_bytes - cache->reserved_bytes)
        release_unused_segments(cache);
    if (bytes > cache->limit_bytes - cache->reserved_bytes)
        return 0;
    cache->reserved_bytes += bytes;
    cache->peak_bytes = max_u64(cache->peak_bytes, cache->reserved_bytes);
    cache->last_segment += cache->direction;
    return add_block(
        cache, (struct cached_block){bytes, 0, cache->last_segment, .is_small = wanted.is_small});
}

static void split(struct torch_cache *cache, uint32_t id, uint64_t bytes)
{
    struct cached_block rest = cache->blocks.items[id];
    rest.bytes -= bytes;
    rest.offset += bytes;
    rest.before = id;
    if (rest.bytes <= (rest.is_small ? 0 : TORCH_LARGEST_SMALL))
        return;
    uint32_t rest_id = add_block(cache, rest);
    cache->blocks.items[id].bytes = bytes;
    cache->blocks.items[id].after = rest_id;
    if (rest.after)
        cache->blocks.items[rest.after].before = rest_id;
    list_block(cache, rest_id);
}

uint32_t torch_cache_alloc(struct torch_cache *cache, uint64_t bytes)
{
    bytes = round_up(max_u64(bytes, 1), TORCH_BLOCK_UNIT);
    struct cached_block wanted = {bytes, 0, INT64_MIN, .is_small = bytes <= TORCH_LARGEST_SMALL};
    uint32_t id = best_fit(cache, &wanted);
    if (id)
        unlist_block(cache, id);
    else
        id = add_segment(cache, wanted);
    if (id)
        split(cache, id, bytes);
    return id;
}

/* Neither is listed. */
static void merge(struct torch_cache *cache, uint32_t first, uint32_t second)
{
    struct cached_block *blocks = cache->blocks.items;
    blocks[first].bytes += blocks[second].bytes;
    blocks[first].after = blocks[second].after;
    if (blocks[first].after)
        blocks[blocks[first].after].before = first;
    *ARRAY_PUSH(&cache->spare_ids) = second;
}

void torch_cache_free(struct torch_cache *cache, uint32_t block)
{
    uint32_t before = cache->blocks.items[block].before, after = cache->blocks.items[block].after;
    if (cache->blocks.items[after].is_free) {
        unlist_block(cache, after);
        merge(cache, block, after);
    }
    if (cache->blocks.items[before].is_free) {
        unlist_block(cache, before);
        merge(cache, before, block);
        block = before;
    }
    list_block(cache, block);
}

uint64_t torch_cache_peak_bytes(const struct torch_cache *cache)
{
    return cache->peak_bytes;
}
