/* The source text of a line, from the file on this machine. For the terminal only: reports and JSON
 * get passed around, and source may be secret. Call from one thread at a time. */
#pragma once

#include "tools/output/table.h"
#include "tools/runs/lines.h"

enum { SOURCES_SHOWN = 5 }; /* the first rows of a ranking get theirs */

/* Without its indentation, for the caller to free. NULL if the file isn't here, isn't a source
 * file, or has changed since the trace was written. */
char *line_source(const struct line *line);

/* Adds it beneath the table's last row, if there is any. */
void table_source(struct table *table, const struct line *line);
