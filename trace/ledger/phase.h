/* Which part of a PyTorch program a site belongs to, judged by its Python frames and flags. Keeps
 * no state; any thread may call. */
#pragma once

#include "trace/catalog.h"
#include "trace/ledger/ledger.h"

enum phase {
    PHASE_OTHER,    /* the loop's own code, and all that isn't PyTorch */
    PHASE_BUILDING, /* constructing, moving or loading a model */
    PHASE_FORWARD,
    PHASE_BACKWARD,
    PHASE_OPTIMIZER,
    PHASES
};

enum phase site_phase(const struct catalog *catalog, const struct site *site);

/* Whether the stack loads a checkpoint, which may stage and convert weights as it goes. */
bool stack_loads_checkpoint(const struct catalog *catalog, uint32_t stack);

/* Whether a backward pass has allocated anything so far. */
bool ledger_saw_backward(const struct ledger *ledger);
