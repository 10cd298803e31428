/* An append-only log of records, to be read any number of times. The newest stay in memory, and
 * the rest go to an unlinked file in TMPDIR. If that fails, the command ends with one line and
 * STATUS_BAD_INPUT. One thread at a time. */
#pragma once

#include <stdint.h>
#include <stdio.h>

struct tape {
    size_t record_bytes;
    char *recent; /* records `spilled` up to `count` */
    uint64_t spilled, count;
    FILE *file; /* NULL until something spills */

    char *loaded;
    const char *next, *end;
    uint64_t read; /* records up to `end` */
};

#define TAPE_OF(type) ((struct tape){.record_bytes = sizeof(type)})

/* The place for a new last record, to be filled at once. */
void *tape_append(struct tape *tape);

/* A record that can still be changed, as the last TAPE_REACH always can; else NULL. */
enum { TAPE_REACH = 1 << 16 };
void *tape_recent(struct tape *tape, uint64_t position);

void tape_rewind(struct tape *tape);
const void *tape_next(struct tape *tape); /* good until the next call; NULL at the end */
void tape_clear(struct tape *tape);
