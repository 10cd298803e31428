/* Finds signs that the chosen traces are not the whole of the last run: it left none, or one that
 * is empty or wasn't chosen. Call from the main thread. */
#pragma once

#include <sys/stat.h>

#include "tools/runs/run.h"

struct dated_file {
    char *path; /* NULL if there is none */
    uint64_t unix_ns;
};

/* The newest of each kind among the files noted. Starts zeroed. */
struct untraced {
    struct dated_file pending_run; /* see PENDING_RUN_NAME */
    struct dated_file empty_trace, written_trace;
};

/* For each file in a folder that is searched. */
void untraced_note_file(struct untraced *untraced, const char *path, const struct stat *status);

/* For a trace that was named. */
void untraced_note_named(struct untraced *untraced, const char *path);

/* Sets the run's signs, and says on stderr if it is outdated. `wants_all` is false if the user
 * picked some processes. */
void untraced_apply(const struct untraced *untraced, struct run *run, bool wants_all);

void untraced_clear(struct untraced *untraced);
