/* Starts the shim lazily, at the process's first CUDA call. Any thread may call. */
#pragma once

#include <stdbool.h>

#include "base/options.h"

/* Valid once process_configure or process_activate has returned. Read-only, except that
 * swap_keep_for_tensors may turn `replace_torch` on before anything is pooled. */
extern struct options settings;

enum { STATUS_BAD_OPTION = 2 };

/* Reads the options, once. A bad one ends the process. */
void process_configure(void);

/* On its first call in a process: reads the options, and starts the trace and NVTX. After that it
 * costs one load. A nested call returns at once. */
void process_activate(void);

bool process_is_active(void);

/* For a forked child, which starts afresh at its own first CUDA call. */
void process_atfork_child(void);
