/* The variables of Python's frames. They are read in place, because `f_locals` makes a copy that
 * keeps their values alive, and the collector doesn't look into a running frame. The caller holds
 * the GIL. */
#pragma once

#include "interpose/holders/walk.h"

/* Adds each thread's frames as roots, outermost first, and their variables. */
void frames_add_running(struct object_walk *walk);

/* Whether a thread is inside backward() or grad(), where autograd frees saved tensors and sets
 * gradients without the GIL. Not for a program that runs without it. */
bool frames_are_in_backward(void);

/* Whether a thread may be inside Tensor.set_ or detach_, which free a live tensor's storage or
 * graph without the GIL: its innermost function names one. On the same terms. */
bool frames_may_replace_tensors(void);

/* The name of a variable whose value is `value` in a frame object; or NULL. */
py_object *frame_variable_name(py_object *frame, py_object *value);

/* The same for the cell at `index` of a function's closure. */
py_object *closure_variable_name(py_object *function, size_t index);

py_object *code_file(py_object *code);
py_object *code_name(py_object *code);
