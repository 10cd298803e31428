/* Labels PyTorch's large tensors with their nn.Module, dtype and shape. Any thread may call, under
 * an allocator's lock too; this may take the stacks lock, but never the GIL.
 *
 * Each label at a stack adds an entry to the ledger's `parts`, so their number is bounded. A
 * stack and module keep their first few shapes and each new largest one. Other tensors share a
 * label in which the sizes that have varied are left open, and have their exact shape beside it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct tensor_labels {
    uint32_t label, shape; /* as in struct event */
};

/* For the tensor that this thread is allocating, of `size` bytes; or with 0, for a driver call that
 * may be one. A library's workspace has no shape. */
struct tensor_labels labels_of_tensor(uint32_t stack, uint64_t size, bool is_backward,
                                      bool is_workspace);

void labels_atfork_child(void);
