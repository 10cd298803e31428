/* Explains a frame in the code that torch.compile generates: which buffer the line makes, with
 * which operators, and in which nn.Module and source lines those were written. It all goes into the
 * stack, so the trace doesn't need Inductor's cache. A file is read when the model first allocates
 * in it. Call with the stacks lock held, except where noted. */
#pragma once

#include "interpose/stacks/intern.h"

/* Fills in the frames that go inside `frame`, innermost first, and returns how many: one for the
 * buffer, in INDUCTOR_FILE, and then the model's. None unless the frame is in generated code. The
 * nodes of a backward graph aren't Dynamo's, so there only the operators are known. */
inner_frames_fn compiled_frames;

/* The module of the buffer that `stack` allocates, for a thread that is in `module`; or `module`.
 */
uint32_t compiled_module_of(uint32_t stack, uint32_t module, bool is_backward);

/* Tells the user what couldn't be explained so far. Call without the lock. */
void compiled_report_losses(void);

void compiled_atfork_child(void);
