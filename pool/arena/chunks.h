/* The physical memory behind the arena's virtual addresses. A chunk is one cuMemCreate handle,
 * mapped whole: its 2 MiB pages come and go together. Mapping turns a gap into a free span, and
 * unmapping does the reverse. Nothing here waits for the device. Private to pool/, under pool.h's
 * lock. While the backend maps or unmaps, other calls may take and free blocks, but may not map or
 * unmap. */
#pragma once

#include "base/addr_map.h"
#include "pool/arena/spans.h"
#include "pool/policy.h"

struct chunks {
    struct pool *pool;
    struct addr_map sizes; /* of uint64_t, by address */
    uint64_t mapped_bytes;
    uint64_t finished_epoch; /* no device work can touch a free span with an epoch up to this */
};

void chunks_init(struct chunks *chunks, struct pool *pool);
void chunks_clear(struct chunks *chunks);

/* Maps the placement's next chunk, of at most `most_bytes`. `*out` is the free span that has it. */
int chunks_map(struct chunks *chunks, struct spans *spans, const struct placement *place,
               uint64_t most_bytes, struct span **out);

/* The same, for a given part of a gap. */
int chunks_map_range(struct chunks *chunks, struct spans *spans, struct span *gap,
                     struct range chunk, struct span **out);

/* From the first to the last of the chunks that a live block lies in. */
struct range chunks_under(const struct chunks *chunks, struct range block);

/* Unmaps chunks that no block or work uses, outside `keep`, until `goal_bytes` have gone or none is
 * left, and returns the bytes. The smallest free spans go first: they are the least likely to be
 * reused. */
uint64_t chunks_unmap_idle(struct chunks *chunks, struct spans *spans, uint64_t goal_bytes,
                           struct range keep);

/* Notes that only these parts of a chunk are still mapped, as a chunk each, and returns the bytes
 * that went. `sizes` has room for them. */
uint64_t chunks_replace(struct chunks *chunks, struct range chunk, const struct range *parts,
                        size_t count);

/* The bytes in chunks that no block uses. */
uint64_t chunks_unused_bytes(const struct chunks *chunks, const struct spans *spans);

/* Whether chunks lie under all of the spans but the gaps. */
bool chunks_match(const struct chunks *chunks, const struct spans *spans);

/* Whether no idle chunk lies past a span that ends the search of its class. */
bool chunks_are_found(const struct chunks *chunks, const struct spans *spans);
