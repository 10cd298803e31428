/* Whether a framework has arrays that the trace doesn't show, so that nothing can be called level.
 * Keeps no state; any thread may call. */
#pragma once

#include "trace/catalog.h"
#include "trace/ledger/ledger.h"

enum unseen_arrays {
    UNSEEN_SOME = 1, /* they were made or freed past the hooks */
    UNSEEN_ALL = 2,  /* only the blocks of the framework's cache are seen */
};

/* A set of enum unseen_arrays, for the whole process. */
unsigned unseen_arrays(const struct ledger *ledger, const struct catalog *catalog);
