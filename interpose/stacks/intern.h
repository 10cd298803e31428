/* Interns the calling thread's stack: each distinct stack is added to the trace's catalog once, and
 * then named by its id. Any thread may call; this takes the stacks lock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct stack_parts {
    const uintptr_t *native; /* return addresses, innermost first */
    uint32_t native_depth;
    bool with_python;      /* the thread's own Python frames */
    uint16_t node;         /* the autograd node to put inside them, or 0 */
    uint32_t outer_python; /* a stack whose Python frames go outside them, or 0 */
};

/* `key` is a hash that is equal for equal parts within one stacks_epoch. Gives 0 for a stack
 * without frames, and once the catalog is full. */
uint32_t intern_stack(uint64_t key, const struct stack_parts *parts);

void intern_atfork_child(void);
