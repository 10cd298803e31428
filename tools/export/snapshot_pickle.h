/* The pickle that torch.cuda.memory._dump_snapshot writes, for PyTorch's memory_viz. Its blocks are
 * what is in use, tensors or not, and its segments what the driver gave. One thread at a time. */
#pragma once

#include "tools/analysis/history/lifetimes.h"
#include "tools/analysis/history/tape.h"

enum action { BEGAN, ENDED, REFUSED };

struct entry {
    struct life life; /* of a refusal, `addr` is the bytes that were free */
    uint64_t t_ns;
    uint32_t account; /* index in the ledger */
    enum action action;
};

/* The format lists one device after another, and what is in use on each is known only at the end,
 * so the history waits on a tape. */
struct recording {
    struct tape entries;
    struct lifetimes lives;
};

/* Writes every account of the same kind of memory as `main`. The lives are then good only for
 * clearing. */
void snapshot_write(FILE *file, struct reading *reading, struct recording *recording,
                    const struct account *main, bool native);
