/* Tells which of the driver's blocks the allocators of CuPy, JAX and TensorFlow carve arrays from.
 *
 * An allocator's device and kind of memory are those of the driver calls that it makes while a hook
 * runs. Only those blocks get FLAG_SEGMENT, so a block taken behind the hooks' back still counts as
 * in use, and as opaque. Any thread may call. */
#pragma once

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

/* The owner's hooks are in place. Without this, its first block gets a notice. */
void arrays_note_hooked(enum owner owner);

/* Call with each allocation or failure that has FLAG_FRAMEWORK, before it is recorded. May be
 * called under the shim's lock. */
void arrays_mark_segment(struct event *event);
