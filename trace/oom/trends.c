#include "trace/oom/trends.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/macros.h"

/* How well a rise of the floor shows growth depends on what ended the round. Set-up frees
 * temporaries too, and a site with blocks of random sizes sets a few records. */
enum evidence { NO_ROUND, AFTER_ANY_FREE, AFTER_OWN_FREE, AFTER_PASS, ENOUGH_EVIDENCE = 9 };

enum {
    LATE_RISES = 2,   /* one alone may be a single large step */
    LATE_DIVISOR = 5, /* the later rounds added a fifth of the floor, so it hasn't levelled off */
    REGROWN_DIVISOR = 3, /* a regrown buffer rises in more of its rounds than a full cache does */
    PAUSE_FACTOR = 4,    /* a site that pauses this much longer than ever before has stopped */
    USUAL_ROUNDS = 3,    /* the fewest that show what is usual */
    LAYER_REPEATS = 3,   /* a site that allocates this often in one pass is in a loop of layers */
    STEP_FREES = 32,     /* set-up frees fewer between two blocks that it keeps */
    FIRST_CAPACITY = 64,
};

static struct site_trend *open_trend(struct trends *trends, uint32_t site)
{
    uint32_t known = trends->capacity;
    if (!GROW_TO_HOLD(trends->sites, trends->capacity, site, FIRST_CAPACITY))
        return NULL;
    if (UNLIKELY(site >= known))
        memset(trends->sites + known, 0, (trends->capacity - known) * sizeof *trends->sites);
    return &trends->sites[site];
}

static const struct site_trend *trend_of(const struct trends *trends, uint32_t site)
{
    static const struct site_trend none;
    return site < trends->capacity ? &trends->sites[site] : &none;
}

static void begin_round(const struct trends *trends, struct site_trend *trend,
                        struct amount carried, enum evidence evidence)
{
    uint64_t carried_bytes = carried.bytes;
    trend->floor_blocks = max_u64(trend->floor_blocks, carried.count);
    if (trend->failures == trends->failures)
        trend->usual_bytes = max_u64(trend->usual_bytes, trend->high_bytes);
    trend->failures = trends->failures;
    trend->usual_block_bytes = trend->block_bytes;
    trend->high_bytes = carried_bytes;
    if (carried_bytes > trend->floor_bytes) {
        if (trend->rises)
            trend->longest_pause = max_u64(trend->longest_pause, trends->allocs - trend->risen_at);
        trend->last_rise_bytes = carried_bytes - trend->floor_bytes;
        trend->floor_bytes = carried_bytes;
        trend->risen_at = trends->allocs;
        trend->rises++;
        trend->evidence += evidence;
    }
    if (++trend->rounds == USUAL_ROUNDS + 1)
        trend->usual_at = trends->allocs;
    if ((trend->rounds & (trend->rounds - 1)) == 0) {
        trend->earlier[1] = trend->earlier[0];
        trend->earlier[0].floor_bytes = trend->floor_bytes;
        trend->earlier[0].floor_blocks = trend->floor_blocks;
        trend->earlier[0].rises = trend->rises;
        trend->earlier[0].rounds = trend->rounds;
    }
}

/* An inference loop may allocate nothing outside the model. Its next pass shows when the site that
 * began the last one allocates again, with a loop of layers in between. */
static bool begins_forward(struct trends *trends, struct site_trend *trend, uint32_t site)
{
    bool is_entry = trends->phase != PHASE_FORWARD;
    if (is_entry || site == trends->first_site) {
        bool begins = is_entry || trends->saw_layers;
        trends->first_site = site;
        trends->openings++;
        trends->saw_layers = false;
        return begins;
    }
    trend->repeats = trend->opening == trends->openings ? trend->repeats + 1 : 1;
    trend->opening = trends->openings;
    trends->saw_layers |= trend->repeats >= LAYER_REPEATS;
    return false;
}

static void count_passes(struct trends *trends, struct site_trend *trend,
                         const struct live_block *block, enum phase phase)
{
    if (phase == PHASE_BUILDING) /* lazy modules and offloading do it in the middle of a pass */
        return;
    if (phase == PHASE_FORWARD && begins_forward(trends, trend, block->site)) {
        trends->passes++;
        trends->forward_passes++;
        trends->forward_ns = block->t_ns;
        trends->forward_at = trends->allocs;
    }
    if (phase == PHASE_BACKWARD && trends->phase != PHASE_BACKWARD) {
        trends->passes++;
        trends->backward_passes++;
    }
    trends->phase = phase;
}

static void note_alloc(struct trends *trends, struct site_trend *trend, const struct ledger *ledger,
                       const struct live_block *block)
{
    const struct site *site = &ledger->sites[block->site];
    enum phase phase = trend->phase - 1;
    if (ledger->accounts[site->account]->memory == MEMORY_DEVICE)
        count_passes(trends, trend, block, phase);

    uint64_t passes = trends->passes + ledger->steps;
    enum evidence evidence = NO_ROUND;
    if (passes != trend->passes || trend->rounds == 0 ||
        (trend->makes_models && site->tally.frees != trend->own_frees))
        evidence = AFTER_PASS;
    else if (phase == PHASE_OTHER && site->tally.frees != trend->own_frees)
        evidence = AFTER_OWN_FREE;
    else if (phase == PHASE_OTHER && !site->tally.frees && trends->frees != trend->frees)
        evidence = trends->frees - trend->frees < STEP_FREES ? AFTER_ANY_FREE : AFTER_PASS;
    if (evidence != NO_ROUND)
        begin_round(trends, trend,
                    (struct amount){site->live.bytes - block->size, site->live.count - 1},
                    evidence);
    if (site->tally.allocs == 1) {
        trend->first_at = trends->allocs;
        trend->first_backward = trends->backward_passes;
    }
    trend->last_at = trends->allocs;
    trend->last_backward = trends->backward_passes;
    trend->block_bytes = site->tally.max_bytes;
    trend->passes = passes;
    trend->frees = trends->frees;
    trend->own_frees = site->tally.frees;
    trend->high_bytes = max_u64(trend->high_bytes, site->live.bytes);
}

static bool is_in_use(const struct ledger *ledger, const struct site *site)
{
    return site_counts_in(site, account_main_level(ledger->accounts[site->account]));
}

void trends_observe(struct trends *trends, const struct ledger *ledger,
                    const struct catalog *catalog, const struct change *change)
{
    const struct site *site = &ledger->sites[change->block.site];
    if (!is_in_use(ledger, site))
        return;
    if (change->sign < 0) {
        trends->frees++;
        return;
    }
    trends->allocs++;
    struct site_trend *trend = open_trend(trends, change->block.site);
    if (UNLIKELY(!trend))
        return;
    if (UNLIKELY(!trend->phase)) {
        enum phase phase = site_phase(catalog, site);
        trend->phase = phase + 1;
        trend->makes_models =
            phase == PHASE_BUILDING && !stack_loads_checkpoint(catalog, site->stack);
    }
    note_alloc(trends, trend, ledger, &change->block);
}

/* A summary's samples wait for the next one, since a failure may follow. */
void trends_observe_summary(struct trends *trends, const struct ledger *ledger)
{
    uint64_t allocs = 0;
    for (uint32_t i = 0; i < ledger->site_count; i++) {
        const struct site *site = &ledger->sites[i];
        struct site_trend *trend = is_in_use(ledger, site) ? open_trend(trends, i) : NULL;
        if (!trend)
            continue;
        if (trends->has_samples && trend->is_sampled)
            begin_round(trends, trend, trend->sampled, AFTER_PASS);
        trend->is_sampled = site->tally.allocs != trend->sampled_allocs;
        trend->sampled_allocs = site->tally.allocs;
        trend->sampled = site->live;
        trend->block_bytes = site->tally.max_bytes;
        enum level level = account_main_level(ledger->accounts[site->account]);
        trend->high_bytes = max_u64(trend->high_bytes, site_at_peak(ledger, site, level).bytes);
        allocs += site->tally.allocs;
    }
    trends->allocs = max_u64(trends->allocs, allocs);
    trends->has_samples = true;
}

void trends_observe_failure(struct trends *trends, bool reached_program)
{
    trends->has_samples = false;
    trends->failures += reached_program;
}

void trends_clear(struct trends *trends)
{
    free(trends->sites);
    *trends = (struct trends){0};
}

uint64_t trend_grown_bytes(const struct trends *trends, const struct ledger *ledger, uint32_t site)
{
    const struct site_trend *trend = trend_of(trends, site);
    uint64_t floor_bytes = trend->floor_bytes, live_bytes = ledger->sites[site].live.bytes;
    uint64_t margin = floor_bytes / LATE_DIVISOR;
    uint64_t late_rises = trend->rises - trend->earlier[1].rises;
    /* A full cache of blocks of random sizes sets a new record in bytes now and then. */
    bool is_steady = trend->floor_blocks - trend->earlier[1].floor_blocks >= LATE_RISES ||
                     late_rises > (trend->rounds - trend->earlier[1].rounds) / REGROWN_DIVISOR;
    bool grows = trend->evidence >= ENOUGH_EVIDENCE && late_rises >= LATE_RISES && is_steady &&
                 floor_bytes - trend->earlier[1].floor_bytes >= margin &&
                 live_bytes >= floor_bytes - margin &&
                 (trends->allocs - trend->risen_at) / PAUSE_FACTOR <= trend->longest_pause;
    return grows ? min_u64(live_bytes, floor_bytes + trend->last_rise_bytes) : 0;
}

bool trend_rose_after(const struct trends *trends, uint32_t site, uint64_t allocs)
{
    return trend_of(trends, site)->risen_at > allocs;
}

bool trend_is_interlude(const struct trends *trends, uint32_t site, uint32_t usual_site)
{
    const struct site_trend *trend = trend_of(trends, site), *usual = trend_of(trends, usual_site);
    return usual->usual_at && trend->first_at > usual->usual_at &&
           trend->last_at < trends->forward_at &&
           trend->first_backward >= usual->first_backward + USUAL_ROUNDS &&
           trend->last_backward == trend->first_backward && !trend->is_sampled;
}

uint64_t trend_usual_bytes(const struct trends *trends, uint32_t site)
{
    const struct site_trend *trend = trend_of(trends, site);
    bool accumulates = trend->floor_bytes >= trend->usual_bytes;
    return trend->rounds > USUAL_ROUNDS && !accumulates ? trend->usual_bytes : 0;
}

uint64_t trend_usual_block_bytes(const struct trends *trends, const struct ledger *ledger,
                                 uint32_t site)
{
    const struct site_trend *trend = trend_of(trends, site);
    bool is_under_way = ledger->sites[site].live.bytes && trend->rounds > USUAL_ROUNDS &&
                        trend->passes == trends->passes + ledger->steps;
    return is_under_way ? trend->usual_block_bytes : ledger->sites[site].tally.max_bytes;
}
