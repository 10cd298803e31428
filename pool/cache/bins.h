/* The caching pool's free lists: every block belongs to the bin of its exact size, and bins that
 * have cached blocks are listed by size class. Each operation takes constant time. The cache owns
 * the bins. Private to pool/, under pool.h's lock. */
#pragma once

#include "base/addr_map.h"
#include "pool/list.h"
#include "pool/pool.h"
#include "pool/size_class.h"

struct bin {
    uint64_t bytes;
    uint64_t held_bytes; /* what each block takes from the device */
    uint64_t members;    /* live and cached; the bin goes with the last */
    struct link cached;  /* newest first */
    struct link in_class;
};

/* One cuMemAlloc block, live or cached. There may be millions, so the two states overlap. */
struct cache_entry {
    union {
        struct block block; /* while live */
        struct {            /* while cached */
            uint64_t addr;  /* the same as block.addr */
            struct link in_bin;
            uint64_t epoch; /* see struct pool */
        };
    };
    struct bin *bin;
    struct link by_age; /* in the list of live, of cached or of spare entries */
    uint64_t since_ns;  /* when it became live or cached */
};

_Static_assert(offsetof(struct cache_entry, addr) == offsetof(struct cache_entry, block.addr),
               "one address");

struct bins {
    struct addr_map by_bytes; /* of struct bin * */
    struct link classes[SIZE_CLASSES];
    struct slab *slabs; /* where entries are stored */
    struct link spare;
    struct link live;
    struct link cached; /* newest first */
};

void bins_init(struct bins *bins);
/* Frees the storage, once every entry has been dropped. */
void bins_clear(struct bins *bins);

/* A live entry for an allocation of `bytes`; NULL if the host is out of memory. */
struct cache_entry *bins_add(struct bins *bins, uint64_t bytes);
/* Frees a live entry. */
void bins_drop(struct bins *bins, struct cache_entry *entry);

/* The smallest bin from `least` to `most` bytes with a cached block, among those looked at. */
struct bin *bins_best_fit(const struct bins *bins, uint64_t least, uint64_t most);

/* NULL, or the invariant that doesn't hold. */
const char *bins_check(const struct bins *bins);

/* The bin of exactly this size, if it has a cached block. */
static inline struct bin *bins_exact_fit(const struct bins *bins, uint64_t bytes)
{
    struct bin **bin = addr_map_get(&bins->by_bytes, bytes);
    return bin && !list_is_empty(&(*bin)->cached) ? *bin : NULL;
}

static inline struct cache_entry *bins_oldest_cached(const struct bins *bins)
{
    return list_is_empty(&bins->cached) ? NULL
                                        : HOLDER_OF(bins->cached.prev, struct cache_entry, by_age);
}

static inline void bins_make_cached(struct bins *bins, struct cache_entry *entry)
{
    struct bin *bin = entry->bin;
    if (list_is_empty(&bin->cached))
        list_insert(&bins->classes[size_class_of(bin->bytes)], &bin->in_class);
    list_insert(&bin->cached, &entry->in_bin);
    list_remove(&entry->by_age);
    list_insert(&bins->cached, &entry->by_age);
}

static inline void bins_make_live(struct bins *bins, struct cache_entry *entry)
{
    list_remove(&entry->in_bin);
    if (list_is_empty(&entry->bin->cached))
        list_remove(&entry->bin->in_class);
    list_remove(&entry->by_age);
    list_insert(&bins->live, &entry->by_age);
    entry->block = (struct block){.addr = entry->addr, .bytes = entry->bin->bytes, .hit = true};
}
