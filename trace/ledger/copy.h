/* Copies a ledger, on the ledger's thread, so that another thread can write it as a snapshot. */
#pragma once

#include "trace/ledger/ledger.h"

/* The copy can be read and destroyed, but takes no events. NULL if it would take more than
 * `most_bytes`, or the host is out of memory. */
struct ledger *ledger_copy(const struct ledger *ledger, size_t most_bytes);
