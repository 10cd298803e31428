#include "tools/analysis/fit/torch_cache.h"

#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "tools/alloc.h"
#include "tools/torch_sizes.h"

struct cached_block {
    uint64_t bytes, offset;
    int64_t segment;        /* in order of address */
    uint32_t before, after; /* its neighbours in the segment, or 0 */
    bool is_small, is_free;
};

typedef ARRAY_OF(uint32_t) block_ids;

struct torch_cache {
    ARRAY_OF(struct cached_block) blocks; /* by id; the first is unused */
    block_ids spare_ids;
    block_ids free_lists[2]; /* by is_small; in order of size, then of address */
    uint64_t limit_bytes, reserved_bytes, peak_bytes;
    int64_t last_segment, direction;
};

struct torch_cache *torch_cache_new(uint64_t limit_bytes, bool addresses_fall)
{
    struct torch_cache *cache = must_calloc(1, sizeof *cache);
    *cache = (struct torch_cache){.limit_bytes = limit_bytes, .direction = addresses_fall ? -1 : 1};
    ARRAY_PUSH(&cache->blocks);
    return cache;
}

void torch_cache_destroy(struct torch_cache *cache)
{
    free(cache->blocks.items);
    free(cache->spare_ids.items);
    free(cache->free_lists[false].items);
    free(cache->free_lists[true].items);
    free(cache);
}

static bool precedes(const struct cached_block *a, const struct cached_block *b)
{
    if (a->bytes != b->bytes)
        return a->bytes < b->bytes;
    return a->segment != b->segment ? a->segment < b->segment : a->offset < b->offset;
}

/* The first place in the block's free list that doesn't precede it. */
static size_t place_of(const struct torch_cache *cache, const struct cached_block *block)
{
    const block_ids *list = &cache->free_lists[block->is_small];
    return PARTITION_POINT(i, list->count, precedes(&cache->blocks.items[list->items[i]], block));
}

static void list_block(struct torch_cache *cache, uint32_t id)
{
    struct cached_block *block = &cache->blocks.items[id];
    block_ids *list = &cache->free_lists[block->is_small];
    size_t place = place_of(cache, block);
    ARRAY_PUSH(list);
    memmove(&list->items[place + 1], &list->items[place], (list->count - 1 - place) * sizeof id);
    list->items[place] = id;
    block->is_free = true;
}

static void unlist_block(struct torch_cache *cache, uint32_t id)
{
    struct cached_block *block = &cache->blocks.items[id];
    block_ids *list = &cache->free_lists[block->is_small];
    size_t place = place_of(cache, block);
    memmove(&list->items[place], &list->items[place + 1], (--list->count - place) * sizeof id);
    block->is_free = false;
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
    for (block_ids *list = cache->free_lists; list < cache->free_lists + 2; list++) {
        size_t kept = 0;
        FOR_EACH (id, list) {
            const struct cached_block *block = &cache->blocks.items[*id];
            if (block->before || block->after) {
                list->items[kept++] = *id;
            } else {
                cache->reserved_bytes -= block->bytes;
                *ARRAY_PUSH(&cache->spare_ids) = *id;
            }
        }
        list->count = kept;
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
    const block_ids *list = &cache->free_lists[wanted.is_small];
    size_t place = place_of(cache, &wanted);
    uint32_t id = place < list->count ? list->items[place] : 0;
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
