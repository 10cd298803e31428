/* Allocates and frees the tensors of PyTorch's default stream on the arena. The arena then holds
 * nothing else, so reuse is stream-ordered and needs no barrier. After Tensor.record_stream, a free
 * is deferred until the other streams are done. Any thread may call, with no lock held. */
#pragma once

#include "interpose/cuda/driver/driver.h"

/* Fails as pooled_alloc_tensor does. */
CUresult tensors_alloc(int device, uint64_t size, void **out);

void tensors_free(void *tensor);

/* Tensor.record_stream: `stream`, of `device`, uses the tensor too. */
void tensors_note_use(void *tensor, CUstream stream, int device);

/* Waits for the streams that frees are deferred on, and completes those frees. */
void tensors_wait_for_uses(void);
