#include "tools/analysis/leaks/trend.h"

#include <math.h>

#include "base/units.h"

enum {
    MIN_RISES = MIN_SAMPLES - 1,
    MIN_SAMPLES_OF_SIZE = 8, /* fewer may grow by chance, where batches vary */
    MIN_SPAN_DIVISOR = 5,    /* growth in less than the last fifth may be a one-off */
    MIN_CLIMB_TICKS = 10,    /* unless it comes at each of this many ticks in a row */
};

/* Of Mann and Kendall's test: standard deviations from no trend, and how one-sided the pairs are.
 */
#define MIN_DEVIATIONS 3.0
#define MIN_AGREEMENT 0.6
#define MIN_LATE_AGREEMENT 0.9 /* of a stretch that was picked because it rises */

/* A cache that is filling up slows down. Less than this share of the earlier rate is no leak. */
#define MIN_RATE_KEPT 0.4

/* What was never given back: each sample's value, or the lowest after it. */
struct floor {
    uint64_t bytes[MAX_SAMPLES];
    size_t rises, first, last; /* `first` is the sample before the first rise */
    size_t longest_pause;
};

static struct floor floor_of(const struct series *series)
{
    struct floor floor = {0};
    for (size_t i = series->count; i-- > 0;)
        floor.bytes[i] =
            min_u64(series->bytes[i], i + 1 < series->count ? floor.bytes[i + 1] : UINT64_MAX);
    /* Under a line that only varies, the floor creeps up too. Growth begins where it clears that.
     */
    uint64_t noise_bytes = 0;
    for (size_t i = 0; i < series->count; i++)
        noise_bytes += (series->bytes[i] - floor.bytes[i]) / series->count;
    for (size_t i = 1; i < series->count; i++) {
        if (floor.bytes[i] == floor.bytes[i - 1] || floor.bytes[i] <= floor.bytes[0] + noise_bytes)
            continue;
        if (floor.rises++ == 0)
            floor.first = i - 1;
        else
            floor.longest_pause = max_u64(floor.longest_pause, i - floor.last);
        floor.last = i;
    }
    return floor;
}

/* Of all pairs of samples from `from` on, those in which the later is higher, and lower. */
struct pairs {
    double up, down, samples;
};

static struct pairs pairs_of(const struct series *series, size_t from)
{
    struct pairs pairs = {.samples = (double)(series->count - from)};
    for (size_t later = from + 1; later < series->count; later++) {
        for (size_t i = from; i < later; i++) {
            pairs.up += series->bytes[later] > series->bytes[i];
            pairs.down += series->bytes[later] < series->bytes[i];
        }
    }
    return pairs;
}

static bool mostly_rise(struct pairs pairs, double min_agreement)
{
    double n = pairs.samples, lead = pairs.up - pairs.down;
    return lead >= MIN_DEVIATIONS * sqrt(n * (n - 1) * (2 * n + 5) / 18) &&
           lead >= min_agreement * (pairs.up + pairs.down);
}

static bool is_beyond_chance(const struct series *series, const struct floor *floor)
{
    struct pairs all = pairs_of(series, 0);
    /* One buffer that is regrown for the largest batch so far rises too, but seldom. */
    if (all.down == 0)
        return series->gains_blocks ||
               (series->count >= MIN_SAMPLES_OF_SIZE && 2 * floor->rises >= series->count);
    /* A line that only varied before it began to grow shows a trend only from then on. */
    return mostly_rise(all, MIN_AGREEMENT) ||
           mostly_rise(pairs_of(series, floor->first), MIN_LATE_AGREEMENT);
}

/* By least squares, over samples `from` to `to`. */
static double slope(const struct series *series, size_t from, size_t to)
{
    double n = (double)(to - from + 1), mean_at = 0, covariance = 0, variance = 0;
    for (size_t i = from; i <= to; i++)
        mean_at += series->at[i] / n;
    for (size_t i = from; i <= to; i++) {
        double offset = series->at[i] - mean_at;
        covariance += offset * ((double)series->bytes[i] - (double)series->bytes[from]);
        variance += offset * offset;
    }
    return variance > 0 ? covariance / variance : 0;
}

static double floor_rate(const struct series *series, const struct floor *floor, size_t from,
                         size_t to)
{
    double span = series->at[to] - series->at[from];
    return span > 0 ? (double)(floor->bytes[to] - floor->bytes[from]) / span : 0;
}

static bool levels_off(const struct series *series, const struct floor *floor)
{
    size_t end = series->count - 1, third = (end - floor->first) / 3, late_rises = 0;
    for (size_t i = end - third; i < end; i++)
        late_rises += floor->bytes[i + 1] > floor->bytes[i];
    double early = floor_rate(series, floor, floor->first + 1, end - 2 * third);
    double middle = floor_rate(series, floor, end - 2 * third, end - third);
    double late = floor_rate(series, floor, end - third, end);
    /* The last few entries of a cache come too seldom for the two later rates to say much. */
    bool trickles = 4 * late_rises < third && late < MIN_RATE_KEPT * MIN_RATE_KEPT * early;
    return end - floor->last > 2 * floor->longest_pause || late < MIN_RATE_KEPT * middle ||
           trickles;
}

/* Not by counting samples: summaries thin out, so a week's last five days have a tenth of them. */
static bool lasts_long(const struct series *series, size_t first)
{
    double end = series->at[series->count - 1];
    return (end - series->at[first]) * MIN_SPAN_DIVISOR >= end - series->at[0];
}

bool trend_grows(const struct series *series, size_t *first)
{
    struct floor floor = floor_of(series);
    *first = floor.first;
    return floor.rises >= MIN_RISES && lasts_long(series, floor.first) &&
           !levels_off(series, &floor) && is_beyond_chance(series, &floor) &&
           trend_rate(series, floor.first) > 0;
}

/* The first quarter is left out, since the line may also have made something lasting at the start.
 */
double trend_rate(const struct series *series, size_t first)
{
    size_t end = series->count - 1;
    return slope(series, first + (end - first + 3) / 4, end);
}

void bursts_note(struct bursts *bursts, uint64_t tick, struct amount live)
{
    struct amount last = bursts->last;
    bursts->last = live;
    bool rose = live.count > last.count && live.bytes > last.bytes;
    if (!rose || tick != bursts->climb.to_tick + 1)
        bursts->climb = (struct climb){.from_tick = tick, .from_bytes = live.bytes};
    bursts->climb.to_tick = tick;
    if (rose && bursts->rises++ == 0) {
        bursts->base_bytes = live.bytes;
        bursts->base_tick = tick;
        bursts->risen_bytes = 0;
    } else if (rose) {
        bursts->risen_bytes += live.bytes - last.bytes;
    }
    if (live.count >= last.count)
        return;
    uint64_t piled = minus_or_zero(last.bytes, bursts->base_bytes);
    uint64_t freed = minus_or_zero(last.bytes, live.bytes);
    bool by_blocks = 2 * bursts->risen_bytes >= piled; /* not by regrowing them, as a cache does */
    if (bursts->rises >= MIN_RISES && piled && by_blocks && 2 * freed >= piled) {
        bursts->count++;
        bursts->most_bytes = max_u64(bursts->most_bytes, freed);
        bursts->piled_bytes += (double)piled;
        bursts->piling_ticks += (double)(tick - 1 - bursts->base_tick);
    } else {
        bursts->other_drops++;
    }
    bursts->rises = 0;
}

double bursts_final_climb(const struct bursts *bursts, uint64_t last_tick)
{
    const struct climb *climb = &bursts->climb;
    uint64_t ticks = climb->to_tick - climb->from_tick;
    if (climb->to_tick != last_tick || ticks < MIN_CLIMB_TICKS)
        return 0;
    return (double)(bursts->last.bytes - climb->from_bytes) / (double)ticks;
}
