#include "pool/cache/bins.h"

#include <stdlib.h>

/* Bounds the search. A class seldom has more sizes cached, and the newest come first. */
enum { BINS_SEARCHED_PER_CLASS = 16 };

/* malloc would add a quarter to each entry. */
enum { SLAB_ENTRIES = 127 };

struct slab {
    struct cache_entry entries[SLAB_ENTRIES];
    struct slab *next;
};

void bins_init(struct bins *bins)
{
    bins->by_bytes = ADDR_MAP_OF(struct bin *);
    for (unsigned i = 0; i < SIZE_CLASSES; i++)
        list_init(&bins->classes[i]);
    list_init(&bins->live);
    list_init(&bins->cached);
    list_init(&bins->spare);
    bins->slabs = NULL;
}

void bins_clear(struct bins *bins)
{
    addr_map_clear(&bins->by_bytes);
    for (struct slab *slab; (slab = bins->slabs); free(slab))
        bins->slabs = slab->next;
}

static bool add_slab(struct bins *bins)
{
    struct slab *slab = malloc(sizeof *slab);
    if (!slab)
        return false;
    slab->next = bins->slabs;
    bins->slabs = slab;
    for (unsigned i = 0; i < SLAB_ENTRIES; i++)
        list_insert(&bins->spare, &slab->entries[i].by_age);
    return true;
}

static struct bin *bin_of_size(struct bins *bins, uint64_t bytes)
{
    struct bin **slot = addr_map_put(&bins->by_bytes, bytes);
    if (!slot || *slot)
        return slot ? *slot : NULL;

    struct bin *bin = malloc(sizeof *bin);
    if (!bin) {
        addr_map_remove(&bins->by_bytes, slot);
        return NULL;
    }
    *bin = (struct bin){.bytes = bytes, .held_bytes = round_like_driver(bytes)};
    list_init(&bin->cached);
    return *slot = bin;
}

struct cache_entry *bins_add(struct bins *bins, uint64_t bytes)
{
    bool has_spare = !list_is_empty(&bins->spare) || add_slab(bins);
    struct bin *bin = has_spare ? bin_of_size(bins, bytes) : NULL;
    if (!bin)
        return NULL;
    struct cache_entry *entry = HOLDER_OF(bins->spare.next, struct cache_entry, by_age);
    list_remove(&entry->by_age);
    bin->members++;
    *entry = (struct cache_entry){.block.bytes = bytes, .bin = bin};
    list_insert(&bins->live, &entry->by_age);
    return entry;
}

void bins_drop(struct bins *bins, struct cache_entry *entry)
{
    struct bin *bin = entry->bin;
    list_remove(&entry->by_age);
    list_insert(&bins->spare, &entry->by_age);
    if (--bin->members > 0)
        return;
    addr_map_remove(&bins->by_bytes, addr_map_get(&bins->by_bytes, bin->bytes));
    free(bin);
}

struct bin *bins_best_fit(const struct bins *bins, uint64_t least, uint64_t most)
{
    struct bin *best = NULL;
    for (unsigned i = size_class_of(least), last = size_class_of(most); i <= last && !best; i++) {
        unsigned searched = 0;
        FOR_EACH_LINK (link, &bins->classes[i]) {
            struct bin *bin = HOLDER_OF(link, struct bin, in_class);
            if (bin->bytes >= least && bin->bytes <= most) {
                best = bin;
                most = bin->bytes;
            }
            if (++searched == BINS_SEARCHED_PER_CLASS)
                break;
        }
    }
    return best;
}

static uint64_t list_length(const struct link *head)
{
    uint64_t length = 0;
    FOR_EACH_LINK (link, head)
        length++;
    return length;
}

const char *bins_check(const struct bins *bins)
{
    uint64_t members = 0, in_bins = 0, in_classes = 0;
    size_t cursor = 0;
    for (struct bin **slot; (slot = addr_map_next(&bins->by_bytes, &cursor));) {
        const struct bin *bin = *slot;
        if (bin->bytes != addr_map_key(slot) || bin->members == 0)
            return "a bin is misfiled or has no members";
        members += bin->members;
        FOR_EACH_LINK (link, &bin->cached) {
            const struct cache_entry *entry = HOLDER_OF(link, struct cache_entry, in_bin);
            if (entry->bin != bin)
                return "a cached block is in the wrong bin";
            in_bins++;
        }
    }
    for (unsigned i = 0; i < SIZE_CLASSES; i++) {
        FOR_EACH_LINK (link, &bins->classes[i]) {
            const struct bin *bin = HOLDER_OF(link, struct bin, in_class);
            if (size_class_of(bin->bytes) != i || list_is_empty(&bin->cached))
                return "a class lists a bin that is empty or of another class";
            in_classes += list_length(&bin->cached);
        }
    }
    uint64_t cached = list_length(&bins->cached);
    if (in_bins != cached || in_classes != cached)
        return "a cached block can't be found by its size";
    return members == cached + list_length(&bins->live) ? NULL : "the bins miscount their members";
}
