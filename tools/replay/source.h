/* What a command that reads either a CSV file or traces was given. Both may be compressed, or come
 * from a pipe; the first character tells them apart. */
#pragma once

#include <stdio.h>

#include "tools/runs/run.h"

struct replay_source {
    FILE *csv;        /* decompressed; NULL if the operands are traces */
    const char *name; /* of the CSV file */
    struct run run;   /* empty if the operand is a CSV file */
};

/* False after one line on stderr, with nothing to close. */
bool source_open(struct replay_source *source, const struct invocation *invocation);
void source_close(struct replay_source *source);
