/* Makes the arena's blocks look like cuMemAlloc's. The driver knows only the chunks under them, so
 * cuMemFree, cuMemGetAddressRange and cuPointerGetAttribute are emulated here. Call with no lock
 * held. */
#pragma once

#include "interpose/core/allocations.h"
#include "interpose/core/arena_backend.h"
#include "interpose/process/call.h"

/* Frees the block without waiting for the device; it is reused only behind a barrier. */
CUresult arena_free_without_wait(const struct call *call, uint64_t addr);

/* The same, for a live block's entry. Under the lock, which it may drop. */
void arena_free_entry(struct allocation *entry, const struct call *call);

/* Waits as cuMemFree of a block of `owner` would, for that context and its peers, and returns the
 * error that it would, such as a capture's or a kernel fault's. Uses nothing under the lock. */
CUresult arena_wait_as_free_would(CUcontext owner);

/* cuMemFree where we couldn't wait: during a capture, or after a fault. */
CUresult arena_free_if_driver_would(const struct call *call, uint64_t addr);

/* cuMemGetAddressRange. */
CUresult arena_block_range(CUdeviceptr *base, size_t *size, uint64_t addr);

/* Replaces what cuPointerGetAttribute said of the chunk with what it would say of a cuMemAlloc
 * block. */
void arena_correct_attribute(void *value, CUpointer_attribute attribute, uint64_t addr);

/* Sets CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, which cuPointerSetAttribute refuses for mapped memory. */
CUresult arena_set_sync_memops(uint64_t addr, bool on);

/* cuPointerGetAttribute for a block that is swapped out. False if it has no answer. */
bool arena_describe_swapped(void *value, CUpointer_attribute attribute, uint64_t addr);

/* Whether to refuse a handle to the memory behind the address, which would come to hold other
 * blocks. Says why, once. */
bool arena_refuses_alias(uint64_t addr);
