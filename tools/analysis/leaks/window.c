#include "tools/analysis/leaks/window.h"

#include <math.h>

enum {
    STRETCHES = 8,      /* in which a change of rate is looked for */
    BURST_DIVISOR = 16, /* gains that take more of a window's time are a loop, not one burst */
    WARM_UP_FACTOR = 8, /* by which two halves of a steady leak seldom differ */
};

#define Z_CHANGE 4.5 /* the best of a hundred cuts seldom passes it by chance */

void window_fill(struct window *window, const struct gain *first, const struct gain *last)
{
    const struct run_clock *clock = &window->set->clock;
    double width = (last->tick - first->tick) / RESOLUTION;
    bool by_step =
        !window->ignores_steps &&
        clock_at(clock, last->tick).steps - clock_at(clock, first->tick).steps >= MIN_STEPS;
    bool churns =
        clock_at(clock, last->tick).frees - clock_at(clock, first->tick).frees >= MIN_WORK;
    double burst_ns =
        (clock_at(clock, last->tick).t_ns - clock_at(clock, first->tick).t_ns) / BURST_DIVISOR;
    struct instant opened = {0};
    window->first = first;
    window->last = last;
    window->count = 0;
    bool is_first = first == window->series->views[window->view].gains.items;
    window->bytes_before = is_first ? 0 : (double)first[-1].total.bytes;
    for (const struct gain *gain = first; gain <= last; gain++) {
        struct instant at = clock_at(clock, gain->tick);
        bool same_step = by_step && at.steps == opened.steps &&
                         at.tick <= clock->last_step_tick + clock->steps->mean_ticks;
        bool same_burst = churns && at.frees == opened.frees && at.steps == opened.steps &&
                          at.t_ns - opened.t_ns <= burst_ns;
        if (gain == first || (at.tick - opened.tick > width && !same_step && !same_burst)) {
            opened = at;
            window->count++;
        }
        window->points[window->count - 1] =
            (struct point){at, (double)gain->total.bytes, (double)gain->total.count};
    }
    const struct point *points = window->points;
    window->widest = 1;
    for (size_t i = 2; i < window->count; i++)
        if (points[i].at.tick - points[i - 1].at.tick > window_longest_wait(window))
            window->widest = i;
    window->from = window->points->at;
    window->to = window->points[window->count - 1].at;
    window->span = window->to.tick - window->from.tick;
    const struct point *a = window->points, *b = a + window->count - 1;
    double fall = (double)window->series->views[window->view].deepest_fall;
    window->rise = window->view >= VIEW_BYTE_FLOOR ? b->bytes - a->bytes : b->count - a->count;
    window->horizon =
        clock->now.tick - fmin(window->stay, fall > 0 && window->rise > 0
                                                 ? 3 * fall * window->span / window->rise
                                                 : INFINITY);
    window->has_steps = by_step && clock->steps->certain;
}

static double slope(const struct point *a, const struct point *b)
{
    return (b->bytes - a->bytes) / (b->at.tick - a->at.tick);
}

size_t window_regular_gains(const struct window *window)
{
    const struct point *last = &window->points[window->count - 1], *point = last;
    for (double least = INFINITY, most = 0; point > window->points; point--) {
        least = fmin(least, slope(point - 1, point));
        most = fmax(most, slope(point - 1, point));
        if (most > 1.35 * least)
            break;
    }
    return last->at.tick - point->at.tick >= 0.75 * window->span ? last - point + 1 : 0;
}

/* The ticks at which the loop around the window began and ended, going by the stacks that run in it
 * far more often than it gains. */
static void find_loop(const struct window *window, double *began, double *ended)
{
    const struct run_clock *clock = &window->set->clock;
    *began = window->has_steps ? clock->first_step_tick : 0;
    *ended = window->has_steps ? clock->last_step_tick : clock->now.tick;
    FOR_EACH (other, &window->set->activities) {
        if (other->most_frees < 8 * window->count || other->first_tick > window->from.tick ||
            other->last_tick < window->to.tick)
            continue;
        *began = fmax(*began, other->first_tick);
        *ended = fmin(*ended, other->last_tick);
    }
}

double window_loop_end(const struct window *window)
{
    double began, ended;
    find_loop(window, &began, &ended);
    return fmax(window->to.tick, ended - window->stay);
}

/* The Crow-AMSAA test. At a steady rate, -ln of each gain's place in the window is exponential with
 * mean 1; more means that they thin out. The mean is gamma, made normal by Wilson and Hilferty's
 * cube root. Uneven gains count as Kish's effective sample size. Up to 1.12 is never held against
 * it, which is how growth as the square root of time, unbounded too, looks in its later half. */
bool window_thins_out(const struct window *window, double end_tick, double z)
{
    double sum = 0, squares = 0, logs = 0;
    end_tick = fmin(end_tick, window_loop_end(window));
    for (const struct point *point = window->points + 1; point < window->points + window->count;
         point++) {
        double weight = window->view < VIEW_BYTE_FLOOR ? point->count - point[-1].count
                        : window->count > MANY_GAINS   ? point->bytes - point[-1].bytes
                                                       : 1;
        sum += weight;
        squares += weight * weight;
        logs += weight * log((end_tick - window->from.tick) / (point->at.tick - window->from.tick));
    }
    double variance = squares / (9 * sum * sum);
    return logs / sum > 1.12 && cbrt(logs / sum) > 1 - variance + z * sqrt(variance);
}

/* A loop takes fewer ticks once it stops gaining, so they are scaled up to the steps or frees that
 * went by. */
double window_quiet(const struct window *window)
{
    struct instant from = window->from, to = window->to;
    struct instant end = clock_at(&window->set->clock, window->horizon);
    double share = window->has_steps
                       ? (end.steps - to.steps) / (to.steps - from.steps)
                       : (end.frees - to.frees) / fmax(to.frees - from.frees, window->span / 2);
    return fmax(end.tick - to.tick, share * window->span);
}

double window_quiet_by_chance(const struct window *window, double odds)
{
    return window->span * (pow(odds, 1 / (double)(window->count - 1)) - 1);
}

bool window_is_even(const struct window *window)
{
    double mean = window->span / (double)(window->count - 1);
    for (size_t i = 1; i < window->count; i++)
        if (fabs(window->points[i].at.tick - window->points[i - 1].at.tick - mean) > mean / 4)
            return false;
    return true;
}

/* The sum of the squares by which each gain between two points differs from their mean rate. */
static double scatter(const struct point *first, const struct point *last)
{
    double squares = 0;
    for (const struct point *point = first; point < last; point++)
        squares += pow((slope(point, point + 1) - slope(first, last)) *
                           (point[1].at.tick - point->at.tick),
                       2);
    return squares;
}

/* Where the present rate began, by binary segmentation: cuts where the rates on both sides differ
 * most, for as long as that is beyond what the scatter of the gains allows. */
static const struct point *rate_start(const struct point *first, const struct point *last)
{
    ptrdiff_t least = (ptrdiff_t)fmax(4, (double)(last - first) / STRETCHES);
    for (;;) {
        const struct point *best = NULL;
        double most = Z_CHANGE;
        for (const struct point *cut = first + 1; last - cut >= least; cut++) {
            double before = cut->at.tick - first->at.tick, after = last->at.tick - cut->at.tick;
            double change = fabs(slope(first, cut) - slope(cut, last));
            double variance = (scatter(first, cut) + scatter(cut, last)) / (before + after) *
                              (1 / before + 1 / after);
            double z = change / (sqrt(variance) + fabs(slope(cut, last)) / 100);
            if (z > most) {
                most = z;
                best = cut;
            }
        }
        if (!best)
            return first;
        first = best;
    }
}

/* A few large gains, as of a cache that fills, scatter too much for rate_start to cut them off. So
 * an earlier half that has nearly all the bytes is a warm-up, and what follows is judged alike. */
static const struct point *after_warm_up(const struct point *first, const struct point *last)
{
    for (;;) {
        const struct point *middle = first + (last - first) / 2;
        if (last - middle < STRETCHES || slope(middle, last) <= 0 ||
            WARM_UP_FACTOR * slope(middle, last) > slope(first, middle))
            return first;
        first = middle;
    }
}

/* Whether the repeat is that of the gains alone: every stack that runs in each of its turns does so
 * several times, as when a loop keeps a block in every third step. A compiled step makes all
 * its blocks from one stack, and there only their sizes show what comes once. */
static bool repeat_spans_steps(const struct window *window, struct instant from, struct instant to)
{
    if (window->set->clock.steps->own_temporary)
        return false;
    bool has_loop = false;
    FOR_EACH (other, &window->set->activities) {
        if (2 * (fmin(other->last_tick, to.tick) - fmax(other->first_tick, from.tick)) <=
            to.tick - from.tick)
            continue;
        double runs_a_turn = (double)other->most_frees * window->set->clock.steps->mean_ticks /
                             (other->last_tick - other->first_tick);
        if (runs_a_turn > 1.5)
            has_loop = true;
        else if (runs_a_turn > 0.9 && other->first_tick != window->series->first_tick)
            return false;
    }
    return has_loop;
}

/* Steps found by their repeat alone may be a generation's tokens. They give the unit only if they
 * are all alike, and the gains keep time with them. */
static bool is_in_sure_steps(const struct window *window, struct instant from, struct instant to)
{
    const struct run_clock *clock = &window->set->clock;
    double steps = to.steps - from.steps, ticks = to.tick - from.tick;
    double inside = fmin(to.tick, clock->last_step_tick + clock->steps->mean_ticks) -
                    fmax(from.tick, clock->first_step_tick - clock->steps->mean_ticks);
    bool keeps_time =
        clock->steps->regular && fabs(steps * clock->steps->mean_ticks / ticks - 1) < 0.5 &&
        (window->count > RESOLUTION / 2 || steps < 8 * (double)window->count) &&
        !(window->series->kind == GROWTH_IN_USE && repeat_spans_steps(window, from, to));
    return steps >= MIN_STEPS && inside >= 0.8 * ticks && (clock->steps->certain || keeps_time);
}

bool window_opens_loop(const struct window *window)
{
    double began, ended;
    find_loop(window, &began, &ended);
    return 50 * (window->first->tick - began) < window->span + (ended - window->to.tick) / 2;
}

/* The point after a lone long pause, as between a warm-up and a leak; else the first. */
static const struct point *after_pause(const struct window *window)
{
    const struct point *after = window->points + window->widest;
    double pause = window_longest_wait(window);
    for (const struct point *point = window->points + 1; point < window->points + window->count;
         point++)
        if (point != after && 4 * (point->at.tick - point[-1].at.tick) > pause)
            return window->points;
    return window->count - window->widest >= STRETCHES ? after : window->points;
}

/* Whether many gains scatter by under half of what random ones do, as when summaries merge them. */
static bool is_smooth(const struct window *window)
{
    const struct point *first = window->points, *last = first + window->count - 1;
    return window->count >= MANY_GAINS &&
           4 * (double)window->count * scatter(first, last) < pow(last->bytes - first->bytes, 2);
}

struct growth window_growth(const struct window *window)
{
    const struct series *series = window->series;
    const struct point *last = &window->points[window->count - 1];
    const struct point *start = after_warm_up(after_pause(window), last);
    /* Short-lived blocks of varying size may hide the bytes of those that stay, but not their
     * count. */
    bool by_count =
        window->view == VIEW_COUNT_FLOOR && series->lasting_bytes > 0 && series->mean_stay >= 1 &&
        window->rise >= MANY_GAINS &&
        10 * (double)series->views[VIEW_BYTE_FLOOR].deepest_fall > last->bytes - start->bytes;
    bool every_step = fabs(window->to.steps - window->from.steps + 1 - (double)window->count) <= 1;
    bool at_random = start == window->points && window->count < RESOLUTION / 2 && !every_step &&
                     !by_count && last->count - start->count < 10 * (double)window->count &&
                     !window_regular_gains(window) && !window_is_even(window) && !is_smooth(window);
    if (!at_random && last - start >= STRETCHES) /* the last may be partial, or a summary late */
        start = rate_start(start, --last);
    struct instant from = start->at, to = last->at;
    double bytes = last->bytes - start->bytes;
    if (by_count || bytes <= 0)
        bytes = (last->count - start->count) *
                (series->lasting_bytes > 0 ? series->lasting_bytes : last->bytes / last->count);

    /* From the first to the last of a few random gains, the rate seems higher than it is. */
    if (at_random) {
        double began, ended,
            reach = fmax(window_quiet_by_chance(window, ODDS_RULED_OUT),
                         1.5 * window_longest_wait(window));
        double first_bytes = start->bytes - window->bytes_before; /* far more is a warm-up */
        find_loop(window, &began, &ended);
        if (from.tick - began <= reach && first_bytes > 0 &&
            first_bytes * (double)(window->count - 1) < 4 * bytes) {
            from = clock_at(&window->set->clock, fmin(began, from.tick));
            bytes += first_bytes;
        }
        if (ended - to.tick <= reach)
            to = clock_at(&window->set->clock, fmax(ended - window->stay, to.tick));
    }
    return (struct growth){is_in_sure_steps(window, from, to) ? bytes / (to.steps - from.steps) : 0,
                           bytes / fmax(1, to.t_ns - from.t_ns) * NS_PER_S};
}
