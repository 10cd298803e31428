/* The interactive `mempool top`, on ncurses. Call from the main thread. */
#pragma once

#include "tools/live/screen.h"
#include "tools/live/survey.h"

/* Runs until the user quits, and restores the terminal. `style` is a screen without rows. False,
 * after one line on stderr, if the terminal can't do it. */
bool terminal_run(struct survey *survey, struct screen style, int sort, uint64_t period_ns);
