/* Tensors of PyTorch's default stream, as blocks of the arena. They are all that the arena then
 * has, so the stream's own order makes reuse safe and no barrier is needed. A tensor that other
 * streams use too stays live until they are done with it. Call with no lock held. */
#pragma once

#include "interpose/cuda/driver/driver.h"

/* Whether the thread's context is the device's primary one, which tensors belong to. */
bool tensors_have_context(int device);

/* Needs tensors_have_context. NULL if it doesn't fit, or a capture is open. */
void *tensors_take(int device, uint64_t size);

void tensors_give(void *tensor);

/* The tensor is also used by this stream, of `device`. */
void tensors_note_use(void *tensor, CUstream stream, int device);

/* Frees the tensors that only other streams still hold, after waiting for those. */
void tensors_wait_for_uses(void);
