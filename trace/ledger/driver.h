/* The ledger's LEVEL_DRIVER: contexts, modules, streams and the like, and the remainder of NVML's
 * figure for the process that nothing explains. For the ledger's own files, and its thread. */
#pragma once

#include "trace/ledger/ledger.h"

/* Applies an EVENT_CONTEXT, _CONTEXT_END, _CODE, _CODE_FREE or _USAGE to `change->account`. */
enum ledger_status ledger_apply_driver(struct ledger *ledger, const struct event *event,
                                       struct change *change);

/* Release 0.1's summaries have an account's `context_bytes` and `code_bytes`, but no sites for
 * them. This makes the sites agree. False if the host is out of memory. */
bool ledger_match_driver_sites(struct ledger *ledger, struct account *account);
