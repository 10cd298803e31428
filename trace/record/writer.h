/* The recorder's background thread: takes events and commands from the ring, formats them
 * (journal.h) and submits the text (output.h). Any thread may call; only writer_start allocates or
 * takes a lock. */
#pragma once

#include <limits.h>

#include "base/options.h"
#include "trace/record/ring.h"
#include "trace/record/totals.h"

/* Commands go through the ring as extra event kinds, so they stay ordered with the events. */
enum writer_command {
    COMMAND_FLUSH = EVENT_KINDS,
    COMMAND_TOTALS,
    COMMAND_PAUSE,
    COMMAND_RESUME,
    COMMAND_FIGURES
};

struct writer;
struct live_figures;

/* `start_ns` is the trace's time 0, and process_catalog has its process. NULL if the host has no
 * memory or thread to spare. A writer is never freed. */
struct writer *writer_start(struct ring *ring, const struct options *options, const char *path,
                            uint64_t start_ns);

/* Queues a command and waits until it is done. False if the writer makes no progress for 1 s. */
bool writer_request(struct writer *writer, enum writer_command request);

/* As recorder_refresh; true once it is done. */
bool writer_refresh(struct writer *writer, uint64_t *ticket);

/* False until the trace's file has been written to, and if it is no regular file. */
bool writer_copy_path(const struct writer *writer, char path[PATH_MAX]);

/* As of the last COMMAND_TOTALS. */
struct totals writer_totals(const struct writer *writer, int device, enum memory_kind memory);

/* For one thread only, which frees the result. NULL as for writer_request, and out of memory. */
struct live_figures *writer_figures(struct writer *writer, int device);

/* From now on, the writer passes over an event that stays half written. */
void writer_begin_exit(struct writer *writer);

/* Ends the trace and waits for that. It bypasses the ring, as the caller may be a signal handler
 * that interrupted ring_put. Only the first call's status counts. */
void writer_finish(struct writer *writer, int status);

void writer_atfork_child(struct writer *writer);
