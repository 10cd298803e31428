/* IPC on the arena, in the process that opens a handle from exports.h. The chunks under the block
 * are mapped whole, as the driver maps the whole page under a small block. Any thread may call,
 * with no lock held unless noted. */
#pragma once

#include "interpose/core/state/context.h"

bool imports_is_arena_handle(const CUipcMemHandle *handle);

/* cuIpcOpenMemHandle, for such a handle. */
CUresult imports_open(CUdeviceptr *out, const CUipcMemHandle *handle, unsigned flags);

/* Whether the address is in chunks that were mapped here, and cuIpcCloseMemHandle if so. */
bool imports_have(uint64_t addr);
CUresult imports_close(uint64_t addr);

/* These put an imported block's own range and context in place of what the driver said of its
 * chunk. The first is false if the address is in such a chunk, but outside the block. */
bool imports_correct_range(CUdeviceptr *base, size_t *size, uint64_t addr);
void imports_correct_attribute(void *value, CUpointer_attribute attribute, uint64_t addr);

/* Under the shim's lock: opens every import to a device that has got a context, since cuMemcpy
 * reaches the driver's own imports without peer access. */
void imports_share(int device);

/* Under the shim's lock: a context's imports end with it. */
void imports_teardown(const struct context *context);

void imports_atfork_child(void);
