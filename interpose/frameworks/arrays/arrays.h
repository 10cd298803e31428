/* Traces the arrays of CuPy, JAX and TensorFlow as tensors, for the hooks on their allocators.
 *
 * An allocator's device and kind of memory are those of the driver calls that it makes while a hook
 * runs. Only those blocks get FLAG_SEGMENT, so a block taken behind the hooks' back still counts as
 * in use, and as opaque. Any thread may call, with no lock held unless it says otherwise. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "trace/event.h"

/* Where an allocator's arrays are. */
struct array_place {
    bool is_known;
    uint8_t memory; /* enum memory_kind */
    int16_t device;
};

/* A thread's call to a framework's allocator. */
struct array_request {
    uint8_t owner;              /* OWNER_PROGRAM outside one */
    struct array_place segment; /* of the driver call that it made, if any */
};

/* Bracket the framework's own function. `begin` returns the enclosing request, which `end` takes;
 * `end` returns this one. */
struct array_request arrays_begin(enum owner owner);
struct array_request arrays_end(struct array_request outer);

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

/* The owner's hooks are in place. Without this, its first block gets a notice. */
void arrays_note_hooked(enum owner owner);

/* Call with each allocation or failure that has FLAG_FRAMEWORK, before it is recorded. May be
 * called under the shim's lock. */
void arrays_mark_segment(struct event *event);

void arrays_atfork_child(void);

/* The hooks have run against the real libraries only on this processor. */
#if defined(__x86_64__)
enum { ARRAY_HOOKS_ARE_TESTED = true };
#else
enum { ARRAY_HOOKS_ARE_TESTED = false };
#endif
