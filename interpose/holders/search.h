/* One search for what keeps the device tensors alive. The caller holds the GIL, and the search
 * keeps it from start to end, so the program stands still and none of its frees is delayed. */
#pragma once

#include "interpose/holders/cpython.h"
#include "trace/holders.h"

/* The exception that is ending the program, if it is or follows from running out of memory. */
py_object *search_fatal_failure(void);

/* Whether a search now could follow autograd's graphs, or waiting wouldn't help. */
bool search_is_timely(void);

/* `failure` is that exception, or NULL. Returns 0, or an error of tensors_begin. Call
 * py_release_kept afterwards. */
int search_run(py_object *failure, struct holders *holders);
