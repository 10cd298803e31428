#include "pool/arena/spans.h"

#include <stdlib.h>

enum { SPANS_SEARCHED_PER_CLASS = 8 }; /* bounds the search; they differ little anyway */

static inline bool is_taken(const struct span *span)
{
    return span->kind <= SPAN_PENDING;
}

static struct span *listed_span(const struct link *link)
{
    return HOLDER_OF(link, struct span, in_list);
}

ALWAYS_INLINE unsigned next_class(const struct spans *spans, unsigned class)
{
    unsigned word = class / 64;
    uint64_t bits = spans->classes_in_use[word] & (UINT64_MAX << class % 64);
    if (!bits) {
        uint64_t words = spans->words_in_use & (UINT64_MAX << (word + 1));
        if (!words)
            return SPAN_CLASSES;
        word = (unsigned)__builtin_ctzll(words);
        bits = spans->classes_in_use[word];
    }
    return word * 64 + (unsigned)__builtin_ctzll(bits);
}

unsigned spans_next_class(const struct spans *spans, unsigned class)
{
    return next_class(spans, class);
}

ALWAYS_INLINE struct span *best_in_class(const struct link *class, uint64_t bytes)
{
    struct span *best = NULL;
    unsigned searched = 0;
    FOR_EACH_LINK (link, class) {
        struct span *span = listed_span(link);
        if (span->block.bytes >= bytes && (!best || span->block.bytes < best->block.bytes))
            best = span;
        if (span->block.bytes == bytes || ++searched == SPANS_SEARCHED_PER_CLASS)
            break;
    }
    return best;
}

struct span *spans_best_fit(const struct spans *spans, uint64_t bytes)
{
    unsigned class = span_class_of(bytes);
    struct span *span = best_in_class(&spans->classes[class], bytes);
    if (span)
        return span;
    class = next_class(spans, class + 1);
    return class < SPAN_CLASSES ? best_in_class(&spans->classes[class], bytes) : NULL;
}

/* These take the span's kind as well, so that a hit's code is specialised for it. */
ALWAYS_INLINE void add_to_list(struct spans *spans, struct span *span, enum span_kind kind)
{
    if (kind == SPAN_FREE) {
        unsigned class = span->class = span_class_of(span->block.bytes);
        span->ends_search = false;
        list_insert(&spans->classes[class], &span->in_list);
        spans->classes_in_use[class / 64] |= UINT64_C(1) << class % 64;
        spans->words_in_use |= UINT64_C(1) << class / 64;
    } else if (kind == SPAN_GAP) {
        list_insert(&spans->gaps, &span->in_list);
    }
}

ALWAYS_INLINE void remove_from_list(struct spans *spans, struct span *span, enum span_kind kind)
{
    if (kind <= SPAN_PENDING)
        return;
    bool was_alone = span->in_list.next == span->in_list.prev;
    list_remove(&span->in_list);
    unsigned class = span->class;
    if (kind == SPAN_FREE && was_alone &&
        !(spans->classes_in_use[class / 64] ^= UINT64_C(1) << class % 64))
        spans->words_in_use ^= UINT64_C(1) << class / 64;
}

/* Adds a span of the same kind and epoch as `before`, right after it, but to no free list. */
static inline struct span *insert_after(struct spans *spans, struct span *before,
                                        struct range range)
{
    struct span *span = listed_span(spans->spares.next);
    list_remove(&span->in_list);
    list_insert(&before->in_order, &span->in_order);
    span->block.addr = range.addr;
    span->block.bytes = range.bytes;
    span->kind = before->kind;
    span->epoch = before->epoch;
    return span;
}

/* Cuts a span that is in no free list at `addr`, and returns the upper part. */
static inline struct span *split(struct spans *spans, struct span *span, uint64_t addr)
{
    struct range upper = {addr, range_end(span_range(span)) - addr};
    span->block.bytes -= upper.bytes;
    return insert_after(spans, span, upper);
}

/* Neither may be in a free list. */
static inline void absorb_next(struct spans *spans, struct span *span)
{
    struct span *next = span_after(span);
    span->block.bytes += next->block.bytes;
    span->epoch = max_u64(span->epoch, next->epoch);
    list_remove(&next->in_order);
    list_insert(&spans->spares, &next->in_list);
}

/* Cuts a span that is in no free list down to `bytes`, and lists the rest. */
ALWAYS_INLINE void trim(struct spans *spans, struct span *span, enum span_kind kind, uint64_t bytes)
{
    if (bytes < span->block.bytes)
        add_to_list(spans, split(spans, span, span->block.addr + bytes), kind);
}

/* Makes a span that is in no list free, or a gap, along with its neighbours of that kind. */
ALWAYS_INLINE struct span *merge(struct spans *spans, struct span *span, enum span_kind kind)
{
    span->kind = kind;
    if (span_after(span)->kind == kind) {
        remove_from_list(spans, span_after(span), kind);
        absorb_next(spans, span);
    }
    if (span_before(span)->kind == kind) {
        span = span_before(span);
        remove_from_list(spans, span, kind);
        absorb_next(spans, span);
    }
    add_to_list(spans, span, kind);
    return span;
}

struct span *spans_change(struct spans *spans, struct span *span, struct range part,
                          enum span_kind kind, uint64_t epoch)
{
    enum span_kind was = span->kind;
    remove_from_list(spans, span, was);
    if (part.addr > span->block.addr) {
        span = split(spans, span, part.addr);
        add_to_list(spans, span_before(span), was);
    }
    trim(spans, span, was, part.bytes);
    span->kind = kind;
    span->epoch = epoch;
    return is_taken(span) ? span : merge(spans, span, kind);
}

void spans_take(struct spans *spans, struct span *span, uint64_t bytes)
{
    remove_from_list(spans, span, SPAN_FREE);
    trim(spans, span, SPAN_FREE, bytes);
    span->kind = SPAN_LIVE;
}

void spans_put_back(struct spans *spans, struct span *span, uint64_t epoch)
{
    span->epoch = epoch;
    merge(spans, span, SPAN_FREE);
}

static struct span *neighbour(const struct span *span, bool below)
{
    return below ? span_before(span) : span_after(span);
}

/* Gives up, with UINT64_MAX, at a live span or once the gaps come to more than `most`. */
static uint64_t gap_bytes_from(const struct span *span, bool downwards, uint64_t bytes,
                               uint64_t most)
{
    uint64_t gap_bytes = 0;
    for (; bytes > 0; span = neighbour(span, downwards)) {
        uint64_t used = min_u64(bytes, span->block.bytes);
        bytes -= used;
        gap_bytes += span->kind == SPAN_GAP ? used : 0;
        if (is_taken(span) || gap_bytes > most)
            return UINT64_MAX;
    }
    return gap_bytes;
}

static void consider(struct placement *best, struct span *gap, bool downwards)
{
    const struct span *flush = neighbour(gap, !downwards);
    if (flush->kind != SPAN_FREE && downwards)
        return;
    flush = flush->kind == SPAN_FREE ? flush : gap;
    uint64_t bytes = best->block.bytes;
    uint64_t gap_bytes = gap_bytes_from(flush, downwards, bytes, best->gap_bytes);
    uint64_t addr = downwards ? range_end(span_range(flush)) - bytes : flush->block.addr;
    if (gap_bytes < best->gap_bytes || (gap_bytes == best->gap_bytes && addr < best->block.addr))
        *best = (struct placement){{addr, bytes}, gap_bytes, gap, downwards};
}

struct placement spans_cheapest_placement(const struct spans *spans, uint64_t bytes)
{
    struct placement best = {.block = {UINT64_MAX, bytes}, .gap_bytes = bytes};
    FOR_EACH_LINK (link, &spans->gaps) {
        consider(&best, listed_span(link), false);
        consider(&best, listed_span(link), true);
    }
    return best;
}

bool spans_add_spares(struct spans *spans)
{
    while (spans->spares.next == spans->spares.prev) {
        struct span *span = calloc(1, sizeof *span);
        if (!span)
            return false;
        list_insert(&spans->spares, &span->in_list);
    }
    return true;
}

void spans_init(struct spans *spans)
{
    spans->edge.kind = SPAN_LIVE;
    list_init(&spans->edge.in_order);
    list_init(&spans->gaps);
    list_init(&spans->spares);
    for (unsigned i = 0; i < SPAN_CLASSES; i++)
        list_init(&spans->classes[i]);
}

void spans_set_range(struct spans *spans, struct range range)
{
    spans_change(spans, insert_after(spans, &spans->edge, range), range, SPAN_GAP, 0);
}

void spans_clear(struct spans *spans)
{
    for (struct span *span = span_after(&spans->edge), *next; span != &spans->edge; span = next) {
        next = span_after(span);
        free(span);
    }
    for (struct link *link = spans->spares.next, *next; link != &spans->spares; link = next) {
        next = link->next;
        free(listed_span(link));
    }
}

/* Counts the listed spans off `unlisted`, by kind. */
static const char *check_lists(const struct spans *spans, uint64_t unlisted[])
{
    for (unsigned i = 0; (i = spans_next_class(spans, i)) < SPAN_CLASSES; i++) {
        if (list_is_empty(&spans->classes[i]))
            return "the bitmaps name an empty class";
        FOR_EACH_LINK (link, &spans->classes[i]) {
            const struct span *span = listed_span(link);
            if (span->kind != SPAN_FREE || span_class_of(span->block.bytes) != i)
                return "a span is in the wrong class";
            unlisted[SPAN_FREE]--;
        }
    }
    FOR_EACH_LINK (link, &spans->gaps)
        unlisted[listed_span(link)->kind]--;
    return unlisted[SPAN_FREE] || unlisted[SPAN_GAP] ? "a free span or a gap can't be found" : NULL;
}

const char *spans_check(const struct spans *spans)
{
    uint64_t counts[SPAN_GAP + 1] = {0};
    for (const struct span *span = &spans->edge; (span = span_after(span)) != &spans->edge;) {
        const struct span *next = span_after(span);
        uint64_t unit = span->kind == SPAN_GAP ? DRIVER_PAGE_BYTES : DRIVER_ALIGNMENT;
        if (span->block.bytes == 0 || (span->block.addr | span->block.bytes) % unit)
            return "a span is empty or misaligned";
        if (next != &spans->edge && range_end(span_range(span)) != next->block.addr)
            return "the spans overlap or leave a hole";
        if (!is_taken(span) && span->kind == next->kind)
            return "two neighbours were not merged";
        counts[span->kind]++;
    }
    return check_lists(spans, counts);
}
