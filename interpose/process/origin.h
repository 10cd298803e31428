/* Finds an allocation's origin: the calling thread's stack, scope and owner. Call once the process
 * is active, with no lock held. Never calls the dynamic loader, takes the GIL or sets errno. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/macros.h"
#include "interpose/labels/labels.h"

struct origin {
    uint32_t stack; /* 0 if the trace or stacks are off */
    uint32_t scope;
    uint32_t stack_hash; /* for pool/router.h, also with the trace off; 0 if no pool needs it */
    struct tensor_labels labels;
    uint8_t owner; /* enum owner */
    uint8_t flags; /* FLAG_FRAMEWORK, FLAG_BACKWARD */
};

/* For a call to the driver. The owner and flags are right with the trace off too. */
struct origin origin_of_driver_call(void);

/* For malloc and its variants. These functions may allocate; a nested call returns zeros. */
struct origin origin_of_host_call(void);

struct origin origin_of_tensor(uint64_t size);

/* For an array in the cache of CuPy, JAX or TensorFlow, which is `owner`. */
struct origin origin_of_array(uint8_t owner, uint64_t size);

/* Set when this thread's next tensor is an untyped buffer, such as a cuBLAS workspace. */
extern THREAD_LOCAL bool origin_expects_bytes;

/* How many of PyTorch's private pools this thread has open. Its tensors and segments then get
 * FLAG_CAPTURE. */
extern THREAD_LOCAL unsigned origin_private_pools;

/* This thread is starting a backward pass: allocations by autograd's worker threads are attributed
 * to its Python frames and scope from now on. */
void origin_note_backward(void);

/* Bracket a TensorFlow operation. Meanwhile its arrays on threads without Python frames are
 * attributed to this thread's. If `begin` returns 0 there is nothing to end. */
uint32_t origin_begin_graph(void);
void origin_end_graph(uint32_t stack);

/* For exit in a signal handler: releases the stacks lock if this thread was unwinding. */
void origin_abandon_walk(void);

/* For a forked child, whose trace starts with no stacks. */
void origin_atfork_child(void);
