/* Symbols that occur once per iteration of a loop have the same count and even gaps, so each loop
 * shows as a cluster of counts. Of nested loops (layers, steps, epochs), one is picked as the
 * step. */
#include "pool/steps/recurrence.h"

#include <stdlib.h>

#include "base/units.h"

enum {
    MAX_SYMBOLS = 6000, /* just under three quarters of a table of 8,192 */
    MIN_REPEATS = 3,    /* two gaps, to compare */
    MIN_EVIDENCE = 3,   /* comparisons of gaps, over a cluster: fewer may agree by chance */
    SAME_WITHIN = 8,    /* gaps within an eighth are the same */
    NEAR_FACTOR = 3,    /* and within this factor, near */
    /* A loop whose length varies needs more evidence: this many iterations, and regular symbols. */
    MIN_LOOSE_REPEATS = 12,
    MIN_LOOSE_VOTES = 4,
    MIN_OUTER_REPEATS = 5, /* fewer iterations of an outer loop are taken for epochs */
    MIN_OUTER_VOTES = 3,
};

/* By chance, half of all gaps are near the one before. */
#define MIN_NEAR_SHARE 0.6
/* Cover is the share of a symbol's span that lies in near gaps. These are: enough for a loop; more
 * than two alternating loops can both have; and so much that no larger loop is needed. */
#define MIN_COVER 0.4
#define HALF_COVER 0.55
#define FULL_COVER 0.75

struct symbol_stats {
    uint64_t count;
    uint64_t first, last; /* positions */
    uint64_t gap;         /* the last one */
    uint64_t same_gaps, near_gaps, freeing_gaps;
    uint64_t covered;    /* the sum of its near gaps */
    uint64_t live_bytes; /* a moving mean, so that the warm-up fades */
    bool backward;
};

struct recurrence recurrence_empty(void)
{
    return (struct recurrence){.symbols = ADDR_MAP_OF(struct symbol_stats)};
}

static bool is_sampled(const struct recurrence *recurrence, uint64_t symbol)
{
    return (symbol & ((UINT64_C(1) << recurrence->sample_bits) - 1)) == 0;
}

static void halve_sample(struct recurrence *recurrence)
{
    struct addr_map kept = ADDR_MAP_OF(struct symbol_stats);
    recurrence->sample_bits++;
    size_t cursor = 0;
    for (const struct symbol_stats *old; (old = addr_map_next(&recurrence->symbols, &cursor));) {
        uint64_t key = addr_map_key(old);
        struct symbol_stats *copy = is_sampled(recurrence, key) ? addr_map_put(&kept, key) : NULL;
        if (copy)
            *copy = *old;
    }
    addr_map_clear(&recurrence->symbols);
    recurrence->symbols = kept;
}

static void note_gap(struct symbol_stats *symbol, const struct occurrence *occurrence)
{
    uint64_t gap = occurrence->position - symbol->last;
    uint64_t shorter = min_u64(gap, symbol->gap), longer = max_u64(gap, symbol->gap);
    bool near = longer <= NEAR_FACTOR * shorter;
    symbol->same_gaps += shorter && longer - shorter <= longer / SAME_WITHIN;
    symbol->near_gaps += near;
    symbol->covered += near ? gap + (symbol->count == 2 ? symbol->gap : 0) : 0;
    symbol->freeing_gaps += occurrence->freed_at > symbol->last + 1;
    symbol->gap = gap;
}

void recurrence_note(struct recurrence *recurrence, uint64_t key,
                     const struct occurrence *occurrence)
{
    if (recurrence->symbols.count >= MAX_SYMBOLS)
        halve_sample(recurrence);
    struct symbol_stats *symbol =
        is_sampled(recurrence, key) ? addr_map_put(&recurrence->symbols, key) : NULL;
    if (!symbol)
        return;
    if (symbol->count)
        note_gap(symbol, occurrence);
    else
        symbol->first = occurrence->position;
    symbol->live_bytes = symbol->count < 2 ? occurrence->live_bytes
                                           : (3 * symbol->live_bytes + occurrence->live_bytes) / 4;
    symbol->last = occurrence->position;
    symbol->backward = occurrence->backward;
    symbol->count++;
}

static double share(uint64_t part, uint64_t whole)
{
    return whole ? (double)part / (double)whole : 0;
}

static double cover_of(const struct symbol_stats *symbol)
{
    return share(symbol->covered, symbol->last - symbol->first);
}

static uint64_t period_of(const struct symbol_stats *symbol)
{
    return (symbol->last - symbol->first + (symbol->count - 1) / 2) / (symbol->count - 1);
}

/* A loop in the set-up ends early. A short one that is still running may be the main loop. */
static bool lasts(const struct symbol_stats *symbol, const struct occurrence *now)
{
    double span = share(symbol->last - symbol->first + period_of(symbol), now->position);
    return span >= 1.0 / 3 || (span >= 0.1 && now->position - symbol->last <= 2 * symbol->gap);
}

static bool is_even(const struct symbol_stats *symbol)
{
    return 2 * symbol->same_gaps >= symbol->count - 2;
}

/* A loop that frees nothing is building something, like a model, unless nothing ever frees. */
static bool is_regular(const struct symbol_stats *symbol, const struct occurrence *now)
{
    bool loosely = symbol->count >= MIN_LOOSE_REPEATS &&
                   share(symbol->near_gaps, symbol->count - 2) >= MIN_NEAR_SHARE;
    return (is_even(symbol) || loosely) && cover_of(symbol) >= MIN_COVER &&
           (!now->freed_at || 2 * symbol->freeing_gaps >= symbol->count - 1);
}

struct anchor_ranking {
    const struct symbol_stats **symbols; /* with MIN_REPEATS or more, the most frequent first */
    size_t count;
    uint64_t occurrences; /* of all symbols in the sample */
    const struct occurrence *now;
    uint64_t min_period;
};

/* The symbols that `lasts` accepts and whose counts are within one of `repeats`. Each regular one
 * casts a vote. */
struct cluster {
    uint64_t repeats;
    uint64_t members, votes, even_votes, exact_votes;
    bool has_forward, has_backward; /* in each iteration, not in alternate phases as with layers */
    const struct symbol_stats *anchor; /* NULL if the cluster is no loop */
};

static bool starts_lower(const struct symbol_stats *symbol, const struct symbol_stats *than)
{
    return !than || symbol->live_bytes < than->live_bytes ||
           (symbol->live_bytes == than->live_bytes && symbol->first < than->first);
}

static bool is_significant(const struct cluster *cluster)
{
    if (2 * cluster->even_votes >= cluster->members)
        return cluster->even_votes * (cluster->repeats - 2) >= MIN_EVIDENCE;
    return cluster->exact_votes >= MIN_LOOSE_VOTES && 4 * cluster->votes >= 3 * cluster->members;
}

/* `at` is the first symbol with its count, and `before` the occurrences of those before it. */
static struct cluster cluster_at(const struct anchor_ranking *ranking, size_t at, uint64_t before)
{
    struct cluster cluster = {.repeats = ranking->symbols[at]->count};
    size_t i = at;
    while (i > 0 && ranking->symbols[i - 1]->count == cluster.repeats + 1)
        before -= ranking->symbols[--i]->count;
    for (; i < ranking->count && ranking->symbols[i]->count + 1 >= cluster.repeats; i++) {
        const struct symbol_stats *symbol = ranking->symbols[i];
        before += symbol->count;
        if (!lasts(symbol, ranking->now))
            continue;
        cluster.members++;
        if (!is_regular(symbol, ranking->now) || period_of(symbol) < ranking->min_period)
            continue;
        cluster.votes++;
        cluster.even_votes += is_even(symbol);
        cluster.exact_votes += symbol->count == cluster.repeats;
        cluster.has_forward |= !symbol->backward && cover_of(symbol) > HALF_COVER;
        cluster.has_backward |= symbol->backward && cover_of(symbol) > HALF_COVER;
        if (starts_lower(symbol, cluster.anchor))
            cluster.anchor = symbol;
    }
    /* Most of what happens while a loop runs happens in each of its iterations. */
    const struct symbol_stats *anchor = cluster.anchor;
    if (anchor && (!is_significant(&cluster) ||
                   2 * share(before, ranking->occurrences) <
                       share(anchor->last - anchor->first, ranking->now->position)))
        cluster.anchor = NULL;
    return cluster;
}

/* Layers within a step look like steps between evaluations. A loop with both a forward and a
 * backward pass is the step. Otherwise the outer loop is, if the inner leaves much uncovered, or if
 * the outer has a body of its own and repeats often. */
static bool prefers_outer(const struct cluster *outer, const struct cluster *inner)
{
    if (inner->has_forward && inner->has_backward)
        return false;
    if (cover_of(inner->anchor) < FULL_COVER)
        return true;
    return outer->votes >= max_u64(MIN_OUTER_VOTES, inner->votes / 4) &&
           (outer->repeats >= MIN_OUTER_REPEATS || outer->votes > inner->votes);
}

static struct cluster find_step(const struct anchor_ranking *ranking)
{
    struct cluster step = {0};
    uint64_t before = 0;
    for (size_t i = 0; i < ranking->count; before += ranking->symbols[i++]->count) {
        if (i > 0 && ranking->symbols[i]->count == ranking->symbols[i - 1]->count)
            continue;
        struct cluster next = cluster_at(ranking, i, before);
        if (!next.anchor)
            continue;
        bool same_loop = 3 * next.repeats > 2 * step.repeats;
        if (!step.anchor ||
            (same_loop ? next.exact_votes > step.exact_votes : prefers_outer(&next, &step)))
            step = next;
    }
    return step;
}

static int more_frequent_first(const void *a, const void *b)
{
    uint64_t left = (*(const struct symbol_stats *const *)a)->count;
    uint64_t right = (*(const struct symbol_stats *const *)b)->count;
    return (left < right) - (left > right);
}

bool recurrence_choose(const struct recurrence *recurrence, const struct occurrence *now,
                       uint64_t min_period, uint64_t *anchor, struct repeat_found *found)
{
    struct anchor_ranking ranking = {.now = now, .min_period = min_period};
    ranking.symbols = calloc(recurrence->symbols.count + 1, sizeof *ranking.symbols);
    if (!ranking.symbols)
        return false;
    size_t cursor = 0;
    for (const struct symbol_stats *symbol;
         (symbol = addr_map_next(&recurrence->symbols, &cursor));) {
        ranking.occurrences += symbol->count;
        if (symbol->count >= MIN_REPEATS)
            ranking.symbols[ranking.count++] = symbol;
    }
    qsort((void *)ranking.symbols, ranking.count, sizeof *ranking.symbols, more_frequent_first);
    struct cluster step = find_step(&ranking);
    free((void *)ranking.symbols);
    if (!step.anchor)
        return false;
    *anchor = addr_map_key(step.anchor);
    uint64_t steps = max_u64(step.repeats, step.anchor->count);
    *found = (struct repeat_found){steps, period_of(step.anchor), steps - step.anchor->count};
    return true;
}
