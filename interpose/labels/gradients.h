/* Finds the nn.Modules of a compiled backward graph's buffers, which its code doesn't record. The
 * graph returns one gradient for each input of the forward graph, in order, and that has the module
 * that uses the input. Inductor numbers buffers in autograd's order, so other buffers are in the
 * innermost module that contains the gradients before and after them.
 *
 * Graphs are paired by the module that ran them and their number of inputs. Call with the stacks
 * lock held. */
#pragma once

#include "interpose/labels/inductor_code.h"

/* Keeps the inputs of one of dynamo.h's graphs, under the number of its code's explanation. */
void gradients_keep_inputs(uint32_t explanation, uint32_t graph);

/* A thread that is in `module` runs that forward code. */
void gradients_note_forward(uint32_t explanation, uint32_t module);

struct backward_modules {
    uint32_t *of_lines; /* 0 where it can't be told; the caller frees it */
    uint32_t base_module;
};

/* `of_lines` is NULL unless `module` has run one forward graph that fits this backward code. */
struct backward_modules gradients_find_modules(const struct inductor_code *code, uint32_t module);

void gradients_atfork_child(void);
