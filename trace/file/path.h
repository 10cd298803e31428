/* Expands the MEMPOOL_TRACE pattern, and names the files beside a trace. Any thread may call. */
#pragma once

#include <limits.h>
#include <stdbool.h>

struct path_fields {
    const char *host;
    int pid;
    int rank;
};

/* Replaces %h, %p, %r, %q{VAR} and %%; any other % stands for itself. A relative result is taken
 * from the folder in which the process started, since the program may have left it by now. A folder
 * gets %h.%p.jsonl added. False
 * if the result is too long. */
bool path_expand(const char *pattern, const struct path_fields *fields, char path[PATH_MAX]);

/* Puts ".TAG" before the extension: a/t.jsonl becomes a/t.TAG.jsonl. False if that is too long. */
bool path_tag(const char *path, const char *tag, char tagged[PATH_MAX]);

/* See tail.h and splice.h. A splice has another name until it is whole. */
enum sidecar { SIDECAR_TAIL, SIDECAR_SPLICE, SIDECAR_NEW_SPLICE, SIDECARS };

/* The tail of a/t.jsonl is a/.t.jsonl.tail: hidden, so that commands skip it. False if too long. */
bool path_of_sidecar(const char *path, enum sidecar sidecar, char out[PATH_MAX]);

/* An empty file that `mempool run` makes, and that the run's first written trace removes. While it
 * exists, the traces that it covers are all from earlier runs. */
#define PENDING_RUN_NAME ".mempool-run-pending"

/* That file for one trace: a/.t.jsonl.mempool-run-pending for a/t.jsonl. False if too long. */
bool path_of_pending_trace(const char *path, char pending[PATH_MAX]);

/* That file for a MEMPOOL_TRACE pattern. Unless the pattern names one file, it is PENDING_RUN_NAME
 * in the deepest folder that all processes share. False if too long. */
bool path_of_pending_run(const char *pattern, const char *host, char pending[PATH_MAX]);

/* The path as the user would type it in the folder in which the process started. */
const char *path_as_typed(const char *path);
