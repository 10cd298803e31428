/* The arena's virtual address range, cut into spans that are live, free, or gaps (unmapped). Free
 * spans are indexed by size in two levels of bitmaps, as in TLSF, so that finding, splitting and
 * merging take constant time. The bookkeeping is all in host memory. The arena owns it. Private to
 * pool/, under pool.h's lock. */
#pragma once

#include "base/macros.h"
#include "pool/list.h"
#include "pool/pool.h"
#include "pool/size_class.h"

/* A span is pending while its memory is being mapped or unmapped. */
enum span_kind { SPAN_LIVE, SPAN_PENDING, SPAN_FREE, SPAN_GAP };

enum {
    SPAN_CLASS_BITS = 5, /* sizes in one class differ by 3% at most */
    SPAN_CLASSES = 64 << SPAN_CLASS_BITS,
};

/* Two free spans, or two gaps, are never neighbours. */
struct span {
    struct block block; /* `addr` and `bytes` are the span's, whatever its kind */
    struct link in_order;
    struct link in_list; /* of its size class, of gaps, or of spares */
    union {
        uint64_t epoch;    /* if free, the latest of all that was merged into it; see struct pool */
        uint64_t serial;   /* if live under a plan, how many allocations came before it */
        uint64_t since_ns; /* if live under `auto` */
    };
    enum span_kind kind;
    uint16_t class;   /* if free */
    bool ends_search; /* if free: no whole chunk lies in it, or in any later span of its class */
};

struct spans {
    struct span edge; /* heads the list by address, and looks live so that nothing merges with it */
    struct link gaps;
    struct link spares;
    uint64_t words_in_use;
    uint64_t classes_in_use[SPAN_CLASSES / 64];
    struct link classes[SPAN_CLASSES];
};

/* Where a block could go if the gaps under it were filled. One of its ends, the anchor, is a span's
 * edge. */
struct placement {
    struct range block;
    uint64_t gap_bytes;
    struct span *gap; /* the nearest to the anchor; NULL if there is no room */
    bool downwards;   /* the anchor is the upper end */
};

void spans_init(struct spans *spans); /* which is zeroed */
void spans_clear(struct spans *spans);

bool spans_add_spares(struct spans *spans);

/* Makes sure that the next change has the nodes it needs. False if the host is out of memory. */
static inline bool spans_reserve_nodes(struct spans *spans)
{
    /* A change splits twice at most. With fewer than two spares, both ends are the same link. */
    return LIKELY(spans->spares.next != spans->spares.prev) || spans_add_spares(spans);
}

/* Gives an empty `spans` its range, as one gap. Call spans_reserve_nodes first. */
void spans_set_range(struct spans *spans, struct range range);

/* The smallest free span of at least `bytes` among those looked at, or NULL. */
struct span *spans_best_fit(const struct spans *spans, uint64_t bytes);

/* The placement that needs the least new memory. Linear in the number of gaps. */
struct placement spans_cheapest_placement(const struct spans *spans, uint64_t bytes);

/* Turns `part` of a span into another kind, merges it with neighbours of that kind, and returns the
 * span that then has it. Needs spans_reserve_nodes unless the part is the whole. When spans split
 * or merge, the lowest keeps its node. */
struct span *spans_change(struct spans *spans, struct span *span, struct range part,
                          enum span_kind kind, uint64_t epoch);

/* The same for a hit and a free: the start of a free span becomes live, or a whole live one free.
 */
void spans_take(struct spans *spans, struct span *span, uint64_t bytes);
void spans_put_back(struct spans *spans, struct span *span, uint64_t epoch);

/* The first class from `class` on that has a free span, or SPAN_CLASSES. */
unsigned spans_next_class(const struct spans *spans, unsigned class);

/* NULL, or the invariant that doesn't hold. */
const char *spans_check(const struct spans *spans);

static inline unsigned span_class_of(uint64_t bytes)
{
    return log_scale(bytes, SPAN_CLASS_BITS);
}

static inline struct span *span_after(const struct span *span)
{
    return HOLDER_OF(span->in_order.next, struct span, in_order);
}

static inline struct span *span_before(const struct span *span)
{
    return HOLDER_OF(span->in_order.prev, struct span, in_order);
}

static inline struct range span_range(const struct span *span)
{
    return (struct range){span->block.addr, span->block.bytes};
}

static inline uint64_t range_end(struct range range)
{
    return range.addr + range.bytes;
}

static inline struct range range_overlap(struct range a, struct range b)
{
    uint64_t addr = max_u64(a.addr, b.addr);
    return (struct range){addr, minus_or_zero(min_u64(range_end(a), range_end(b)), addr)};
}
