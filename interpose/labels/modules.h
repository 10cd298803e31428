/* Tells which nn.Module a thread is in, in two halves. As PyTorch enters a module it calls native
 * code with the GIL held, and there the modules of a new tree are named. An allocation, which has
 * no GIL, then only looks up the `self` of the innermost such frame, by its address. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Call wherever Module._call_impl may be the innermost Python frame. No lock may be held. */
bool modules_note_call(void); /* whether a module is being called */

/* The same where Module._apply, which moves parameters, is among the innermost `depth` frames. */
void modules_note_apply(int depth);

/* Names the tree of `object`, if it is a module and unknown. Between python_begin and python_end.
 */
void modules_note_object(void *object);

/* The innermost module that is being called or moved; 0 if none. Needs no GIL, and may be called
 * under an allocator's lock, but not with the stacks lock. */
uint32_t modules_current(void);

/* Gives a notice that module names are missing, if `stack` got none though it has a module's
 * frame. */
void modules_check_stack(uint32_t stack);
