/* The verdict on one window of gains. A leak is a steady rate of gains, so they are tested against
 * a Poisson process: they must not thin out, as a cache's do, nor stop while the loop that made
 * them goes on. Keeps no state. */
#pragma once

#include "tools/analysis/leaks/window.h"

/* The gains that show a rate. Fewer do where a stack frees nearly all its blocks, since each that
 * stays is then unusual. More are needed where gains happen by chance, as when random sizes set new
 * maxima. */
enum { GAINS_AMONG_FREES = 3, GAINS = 4, GAINS_AMONG_NOISE = 10 };

/* `skipped` gains came before the window. The more there were, the likelier that the window is only
 * the tail of a cache that fills, so the more it must show. */
enum verdict judge_window(const struct window *window, size_t skipped);

/* For gains that fit no steady rate: have they died away? */
enum verdict judge_remains(const struct window *window);

/* Whether it has blocks that are too few, or too recent, to show a rate, but may start a leak. */
bool may_start_a_leak(const struct window *window);
