/* The statistics of some consecutive gains of a series: whether they are steady, and their rate.
 * Keeps no state. */
#pragma once

#include "tools/analysis/leaks/series.h"

enum {
    RESOLUTION = 128, /* gains within this fraction of a window, a step or a burst are one */
    MIN_STEPS = 2,    /* between a window's first and last gain; less may be one step's layers */
    MIN_WORK = 8,     /* frees that show that the program was doing something */
    MANY_GAINS = 20,  /* their number varies by less than a quarter by chance */
};

/* A steady rate leaves a quiet end by chance. At the first odds it is still believed, and only
 * beyond the second is it ruled out. */
#define ODDS_BELIEVED 50.0
#define ODDS_RULED_OUT 500.0

enum verdict { VERDICT_NONE, VERDICT_LEVELS_OFF, VERDICT_UNKNOWN, VERDICT_GROWS }; /* worst last */

struct window {
    const struct series_set *set;
    const struct series *series;
    enum view view;
    double stay;        /* the view's longest_stay */
    bool ignores_steps; /* don't merge the gains within a step */

    /* From window_fill. */
    const struct gain *first, *last;
    struct point {
        struct instant at;
        double bytes, count; /* totals */
    } points[RESOLUTION + 2];
    size_t count;
    size_t widest; /* the point after the longest wait */
    struct instant from, to;
    double span;    /* in ticks */
    double rise;    /* in the view's unit */
    double horizon; /* the last tick at which a gain would have been proved by now */
    double bytes_before;
    bool has_steps; /* it runs over several that are certain */
};

struct growth {
    double per_step; /* bytes; 0 unless it happens in steps that are sure */
    double per_second;
};

/* The others need two points or more. */
void window_fill(struct window *window, const struct gain *first, const struct gain *last);

/* In ticks, between two gains. */
static inline double window_longest_wait(const struct window *window)
{
    const struct point *after = window->points + window->widest;
    return after->at.tick - after[-1].at.tick;
}

/* How many of the last gains came on a schedule, each in proportion to the wait for it, as once an
 * epoch or when a buffer doubles; 0 unless those cover most of the window. */
size_t window_regular_gains(const struct window *window);
bool window_is_even(const struct window *window); /* in its intervals, as record sizes aren't */

/* Whether its first gain came as its loop began, as a cache's does and a rare leak's seldom does.
 */
bool window_opens_loop(const struct window *window);

double window_loop_end(const struct window *window); /* the last tick at which it could gain */

/* Whether the gains up to `end_tick`, or the end of their loop, come ever more seldom, beyond the
 * normal quantile `z`. */
bool window_thins_out(const struct window *window, double end_tick, double z);

/* The ticks since the last gain; and those that a steady rate exceeds only at these odds. */
double window_quiet(const struct window *window);
double window_quiet_by_chance(const struct window *window, double odds);

struct growth window_growth(const struct window *window); /* its latest steady rate */
