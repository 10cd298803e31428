/* What a process says on stderr as it ends: where its trace is and, if it fails after running out
 * of memory, why it did. One thread at a time. */
#pragma once

#include "trace/ledger.h"
#include "trace/text.h"

/* Starts zeroed. */
struct farewell {
    struct text_buffer report; /* on the last failure */
};

/* Call once the ledger has the failure. The report is written now, because a program that is
 * failing frees most of its memory before it exits. */
void farewell_note_failure(struct farewell *farewell, const struct ledger *ledger,
                           const struct event *failure);

/* `path` is NULL if there is no whole trace to point to. */
void farewell_say(const struct farewell *farewell, const struct ledger *ledger, const char *path,
                  int status);
