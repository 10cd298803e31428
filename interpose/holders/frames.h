/* The variables of Python's frames. They are read in place, because `f_locals` makes a copy that
 * keeps their values alive, and the collector doesn't look into a running frame. The caller holds
 * the GIL. */
#pragma once

#include "interpose/holders/walk.h"

/* Adds each thread's frames as roots, outermost first, and their variables. */
void frames_add_running(struct object_walk *walk);

bool frames_run_on_this_thread(void);

/* The name of a variable whose value is `value` in a frame object; or NULL. */
py_object *frame_variable_name(py_object *frame, py_object *value);

/* The same for the cell at `index` of a function's closure. */
py_object *closure_variable_name(py_object *function, size_t index);

py_object *code_file(py_object *code);
py_object *code_name(py_object *code);
