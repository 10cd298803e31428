/* What the rest of the program did around a window of gains. Keeps no state. */
#pragma once

#include "tools/analysis/leaks/window.h"

/* Whether the loop that ran during the window stopped by `tick`: the stacks that freed most of the
 * blocks then did. */
bool loop_ends_by(const struct window *window, double tick);

/* Whether it keeps more of the peak than one pass over a model's layers is likely to. */
bool outweighs_a_pass(const struct window *window);

/* Steady growth that runs over no certain steps may be set-up, such as loading a model layer by
 * layer. Set-up frees little, and other work goes on after `due_tick`, when its next gain was due.
 * A loop that keeps its results does the same, so it takes some sign of set-up to pass. */
enum verdict unless_set_up(const struct window *window, double due_tick, bool loop_ends);

bool may_be_set_up(const struct window *window); /* the same, for gains with no steady rate */
