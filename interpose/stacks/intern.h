/* Interns the calling thread's stack: each distinct stack is added to the trace's catalog once, and
 * then named by its id. Any thread may call; this takes the stacks lock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "trace/catalog.h"

enum { MAX_INNER_FRAMES = 16 };

struct stack_parts;

/* Gives the frames that stand inside a Python frame, innermost first, and returns how many. It is
 * called with the stacks lock held. */
typedef uint32_t inner_frames_fn(struct python_frame frame, const struct stack_parts *parts,
                                 struct python_frame inner[MAX_INNER_FRAMES]);

struct stack_parts {
    const uintptr_t *native; /* return addresses, innermost first */
    uint32_t native_depth;
    bool with_python;              /* the thread's own Python frames */
    uint16_t node;                 /* the autograd node to put inside them, or 0 */
    uint32_t outer_python;         /* a stack whose Python frames go outside them, or 0 */
    inner_frames_fn *inner_frames; /* or NULL. The rest is for it, and not part of the key. */
    uint32_t nn_module;
    bool is_backward;
};

/* `key` is a hash that is equal for equal parts within one stacks_epoch. Gives 0 for a stack
 * without frames, and once the catalog is full. */
uint32_t intern_stack(uint64_t key, const struct stack_parts *parts);

/* The id of a Python function. Call with the stacks lock held. */
uint32_t intern_function(const char *file, const char *name);

void intern_atfork_child(void);
