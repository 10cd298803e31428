/* Reduces a return address's DWARF unwind information (.eh_frame) to a rule for finding the
 * caller's frame. A hidden, static copy of libgcc decodes it. Call with the stacks lock held. */
#pragma once

#include <stdint.h>

#include "interpose/stacks/image.h"

enum frame_base {
    BASE_NONE, /* the walk ends: the outermost frame, a signal, or code without tables */
    BASE_SP,
    BASE_FP, /* as in a function that calls alloca */
};

/* The caller's stack pointer is the base plus `size`. The two slots are relative to that. */
struct frame_rule {
    int32_t size;
    int32_t return_slot;
    int32_t fp_slot; /* 0 if the frame leaves the frame pointer alone */
    uint8_t base;    /* enum frame_base */
};

struct frame_rule frame_rule_at(const struct image *image, uintptr_t return_address);
