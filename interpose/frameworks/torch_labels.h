/* The hooks in PyTorch from which tensors' labels are learnt. */
#pragma once

/* Call once, as PyTorch starts CUDA and the options have been read. Until then, and without a trace
 * or its Python frames, the hooks only pass their calls on. */
void torch_labels_start(void);

void torch_labels_atfork_child(void);
