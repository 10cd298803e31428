/* Lays out `mempool top` as rows of safe text, for the terminal and for --once alike. Call from the
 * main thread. */
#pragma once

#include "tools/live/monitored.h"

enum row_style { ROW_PLAIN, ROW_HEADING, ROW_GROWS, ROW_NO_FIGURES };

struct screen_row {
    char *text; /* within the columns */
    enum row_style style;
};

/* Starts zeroed, but for the first three. */
struct screen {
    size_t columns;
    uint64_t most_lines; /* in each ranking */
    bool has_blocks;     /* the terminal shows Unicode's block elements */
    ARRAY_OF(struct screen_row) rows;
};

/* The columns that the processes can be sorted by. Those from SORT_GROUP on are the share groups.
 */
enum { SORT_PID, SORT_TOTAL, SORT_GROUP, SORT_GROWTH = SORT_GROUP + SHARE_GROUPS, SORTS };
extern const char *const sort_words[SORTS + 1];

/* The largest first, but for pids. */
void screen_sort(struct monitored *processes, size_t count, int sort);

/* Each appends rows: the list's heading, a process's row in it, and all about one process. */
void screen_add_heading(struct screen *screen);
void screen_add_process(struct screen *screen, const struct monitored *process);
void screen_add_detail(struct screen *screen, const struct monitored *process);

/* The text is made safe, and what doesn't fit is cut off. */
__attribute__((format(printf, 3, 4))) void screen_add(struct screen *screen, enum row_style style,
                                                      const char *format, ...);

void screen_clear(struct screen *screen); /* of its rows */

#define NO_PROCESSES "No process of %s is using a GPU under the shim."
