/* Picks the lines for a process's live figures: the largest, and those that have risen most. For
 * figures.c, on its thread. */
#pragma once

#include "trace/live/figures.h"

/* Looks up the lines of the sites that are new. False if the host is out of memory. */
bool live_look_up_lines(struct live_watch *watch, const struct ledger *ledger,
                        const struct catalog *catalog);

/* Fills in the lines and modules, after the totals. False if the host is out of memory. */
bool live_pick_lines(struct live_watch *watch, const struct trends *trends,
                     const struct ledger *ledger, const struct catalog *catalog, int device,
                     struct live_figures *figures);
