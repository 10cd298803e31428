/* A model of PyTorch's caching allocator with its default settings, on one stream. It only counts.
 * One thread at a time for each cache. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct torch_cache;

/* Of two free blocks of one size PyTorch takes the lower, and the driver may put a new segment
 * above or below the others. */
struct torch_cache *torch_cache_new(uint64_t limit_bytes, bool addresses_fall);
void torch_cache_destroy(struct torch_cache *cache);

/* Returns the block; or 0 if it doesn't fit, even after the unused segments are released. */
uint32_t torch_cache_alloc(struct torch_cache *cache, uint64_t bytes);
void torch_cache_free(struct torch_cache *cache, uint32_t block);

uint64_t torch_cache_peak_bytes(const struct torch_cache *cache); /* reserved */
