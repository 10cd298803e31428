/* The thread behind the recorder: takes events and requests from the ring, and passes them through
 * the journal to the output. Any thread may call; only writer_start allocates or takes a lock. */
#pragma once

#include "base/options.h"
#include "trace/record/ring.h"
#include "trace/record/totals.h"

/* These travel in the ring as events of their own kinds, and so keep their place among the rest. */
enum writer_command { COMMAND_FLUSH = EVENT_KINDS, COMMAND_TOTALS, COMMAND_PAUSE, COMMAND_RESUME };

struct writer;

/* `start_ns` is the trace's time 0, and process_catalog has its process. NULL if the host has no
 * memory or thread to spare. A writer is never freed. */
struct writer *writer_start(struct ring *ring, const struct options *options, const char *path,
                            uint64_t start_ns);

/* Puts a request and waits for its answer. False if the writer has shown no life for a second. */
bool writer_ask(struct writer *writer, enum writer_command request);

/* As of the last COMMAND_TOTALS. */
struct totals writer_totals(const struct writer *writer, int device, enum memory_kind memory);

/* Ends the trace and waits for that. It doesn't go through the ring, which the caller may have been
 * interrupted in. Only the first call's status counts. */
void writer_finish(struct writer *writer, int status);

/* For a forked child, which has the writer's memory but not its threads. */
void writer_disown(struct writer *writer);
