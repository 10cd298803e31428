/* The arena's blocks as the program sees them. The driver knows only the chunks under them, so what
 * it would say or do for a block of its own is said or done here. Call with no lock held. */
#pragma once

#include "interpose/cuda/driver/driver.h"
#include "interpose/process/call.h"

/* Whether the address lies in some arena's range, be it in a block or not. */
bool arena_has(uint64_t addr);

/* The block is reused only behind a barrier. */
CUresult arena_free_without_wait(const struct call *call, uint64_t addr);

/* cuMemFree where we couldn't wait: during a capture, or after a fault. */
CUresult arena_free_if_driver_would(const struct call *call, uint64_t addr);

/* cuMemGetAddressRange. */
CUresult arena_block_range(CUdeviceptr *base, size_t *size, uint64_t addr);

/* Puts the block's own range and context in place of what the driver said of its chunk. */
void arena_correct_attribute(void *value, CUpointer_attribute attribute, uint64_t addr);

/* Answers for a block whose page is on the host, or unmapped. False if it can't. */
bool arena_describe_swapped(void *value, CUpointer_attribute attribute, uint64_t addr);

/* Whether to refuse a handle to the memory behind the address, which would come to hold other
 * blocks. Says why, once. */
bool arena_refuses_alias(uint64_t addr);

/* Says, once, why the driver has refused to export the address. */
void arena_explain_export(uint64_t addr);
