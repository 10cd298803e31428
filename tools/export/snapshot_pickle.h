/* Writes a pickle like that of torch.cuda.memory._dump_snapshot, for PyTorch's memory_viz. Its
 * blocks are the memory in use, tensors or not, and its segments what is held. One thread at a
 * time. */
#pragma once

#include "tools/analysis/history/lifetimes.h"
#include "tools/analysis/history/tape.h"

enum action { ALLOCATED, FREED, OUT_OF_MEMORY };

struct snapshot_entry {
    struct lifetime lifetime; /* for OUT_OF_MEMORY, `addr` is the bytes that were free */
    uint64_t t_ns;
    uint32_t account; /* index in the ledger */
    enum action action;
};

/* The format lists one device after another, and whether a device has tensors is known only at the
 * end, so the entries are buffered until then. */
struct snapshot_recording {
    struct tape entries;
    struct lifetimes lifetimes;
};

/* Writes every account with the same kind of memory as `main`. Only clear `recording`
 * afterwards. */
void snapshot_write(FILE *file, struct reading *reading, struct snapshot_recording *recording,
                    const struct account *main, bool native);
