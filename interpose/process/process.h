/* Starts the shim lazily, at the process's first CUDA call. Any thread may call. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/macros.h"
#include "base/options.h"

/* Valid once process_configure or process_activate has returned. Read-only, except that
 * swap_keep_for_tensors may turn `replace_torch` on before anything is pooled. */
extern HIDDEN struct options settings;

enum { STATUS_BAD_OPTION = 2 };

/* Reads the options, once. A bad one ends the process. */
void process_configure(void);

extern HIDDEN atomic_bool process_has_started;

static inline bool process_is_active(void)
{
    return atomic_load_explicit(&process_has_started, memory_order_acquire);
}

void process_activate_slowly(void);

/* On its first call in a process: reads the options, and starts the trace and NVTX. After that it
 * costs one load. A nested call returns at once. */
static inline void process_activate(void)
{
    if (UNLIKELY(!process_is_active()))
        process_activate_slowly();
}

/* For a forked child, which starts afresh at its own first CUDA call. */
void process_atfork_child(void);
