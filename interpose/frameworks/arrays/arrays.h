/* Traces the arrays of CuPy, JAX and TensorFlow as tensors, for the hooks on their allocators. Any
 * thread may call, with no lock held. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "interpose/process/array_requests.h"

struct array {
    const void *allocator;
    const void *handle; /* what the framework will free it by */
    uint64_t addr, size;
};

/* False if the trace is on, and the allocator's memory is none that it knows. */
bool arrays_record_alloc(struct array_request request, struct array array);

/* Call before the framework's own free. `allocator` may be NULL if all have traced arrays. */
void arrays_record_free(enum owner owner, const void *allocator, const void *handle);

/* The same, for a handle that lives on, and is given to arrays_record_free later. */
void arrays_record_early_free(const void *handle);

/* The framework gave up on `size` bytes. `allocator` may be NULL. */
void arrays_record_failure(struct array_request request, const void *allocator, uint64_t size);

/* Says that the trace lacks some of the owner's arrays, so that no verdict is an all-clear. */
void arrays_report_missed(enum owner owner);

void arrays_atfork_child(void);

/* The hooks have run against the real libraries only on this processor. */
#if defined(__x86_64__)
enum { ARRAY_HOOKS_ARE_TESTED = true };
#else
enum { ARRAY_HOOKS_ARE_TESTED = false };
#endif
