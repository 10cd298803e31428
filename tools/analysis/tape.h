/* Records that are written once and then read any number of times. The newest stay in memory, and
 * the rest go to a nameless file in TMPDIR. If that fails, the command ends with one line and
 * STATUS_BAD_INPUT. One thread at a time. */
#pragma once

#include <stdio.h>

#include "tools/analysis/history.h"

/* Starts zeroed. */
struct tape {
    struct record *recent; /* records `spilled` up to `count` */
    uint64_t spilled, count;
    FILE *file; /* NULL until something spills */
    struct record *loaded;
    const struct record *next, *end;
    uint64_t read; /* records up to `end` */
};

/* The new record's position. */
uint64_t tape_append(struct tape *tape, struct record record);

/* A record that can still be changed, as the last TAPE_REACH always can; else NULL. */
enum { TAPE_REACH = 1 << 16 };
struct record *tape_recent(struct tape *tape, uint64_t position);

void tape_rewind(struct tape *tape);
const struct record *tape_next(struct tape *tape);
void tape_clear(struct tape *tape);
