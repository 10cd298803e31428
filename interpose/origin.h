/* Who is asking: the calling thread's stack, scope and owner. Call with no lock of ours held. */
#pragma once

#include <stdint.h>

struct origin {
    uint32_t stack; /* 0 if the trace or stacks are off */
    uint32_t scope;
    uint8_t owner; /* enum owner */
    uint8_t flags; /* FLAG_FRAMEWORK, FLAG_BACKWARD */
};

/* For a call to the driver. The owner and flags are right with the trace off too. */
struct origin origin_of_driver_call(uint64_t size);

/* For a forked child, whose trace starts with no stacks. */
void origin_forget_parent(void);
