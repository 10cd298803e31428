/* IPC on the arena, in the process that owns the block. The driver exports only its own
 * allocations, so the handle is ours: it names the block and the control socket, where an importer
 * asks for the descriptors of the chunks under it. That takes out a lease, and a block is not
 * reused, even if it is freed, until every importer has closed it or died. Call with no lock held.
 */
#pragma once

#include "interpose/control/sockets.h"
#include "interpose/cuda/driver/driver.h"

#define ARENA_HANDLE_MAGIC "mempool1"

/* What a CUipcMemHandle holds. The driver refuses it, so an importer without the shim gets an
 * error.
 */
struct arena_handle {
    char magic[sizeof ARENA_HANDLE_MAGIC - 1];
    uint64_t addr;
    uint32_t serial;
    struct control_address exporter;
};

/* cuIpcGetMemHandle, for an address in an arena's range. */
CUresult exports_get_handle(CUipcMemHandle *out, uint64_t addr);

request_handler exports_answer_open, exports_answer_close;

/* Frees the blocks that only dead importers kept. Returns whether there were any. */
bool exports_end_dead_leases(void);

void exports_atfork_child(void);
