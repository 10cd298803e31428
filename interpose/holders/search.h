/* One search for what keeps the device tensors alive. The caller holds the GIL, and the search
 * keeps it from start to end, so the program stands still and none of its frees is delayed. */
#pragma once

#include "interpose/holders/cpython.h"
#include "trace/holders.h"

/* The exception that is ending the program, if it is or follows from running out of memory. */
py_object *search_fatal_failure(void);

/* `failure` is that exception, or NULL. `torch_is_still` if torch_calls_await has found no call
 * since the caller took the GIL. Returns 0, or an error of tensors_begin. Call py_release_kept
 * afterwards.
 */
int search_run(py_object *failure, bool torch_is_still, struct holders *holders);
