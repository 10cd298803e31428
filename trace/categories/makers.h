/* Which part of a PyTorch program made a site's blocks, judged by its stack, owner and flags. Keeps
 * no state; any thread may call. */
#pragma once

#include "trace/catalog.h"
#include "trace/ledger/ledger.h"

enum maker {
    MAKER_UNKNOWN,   /* not PyTorch */
    MAKER_LIBRARY,   /* cuBLAS, cuDNN, NCCL and the like */
    MAKER_GATHER,    /* FSDP's all-gather */
    MAKER_BUCKETS,   /* DDP's reducer */
    MAKER_MODEL,     /* building, moving or loading a model */
    MAKER_STATE,     /* an optimizer's set-up */
    MAKER_CACHE,     /* a key-value cache */
    MAKER_LOOP,      /* the program's own code around the passes */
    MAKER_FORWARD,   /* a module's call */
    MAKER_BACKWARD,  /* with what activation checkpointing computes again */
    MAKER_OPTIMIZER, /* its step */
};

/* `known` is the caller's ADDR_MAP_OF(enum maker), which spares looking a function up again. A
 * class shows that it is a module only once its forward() is in the catalog. */
enum maker maker_of_site(const struct catalog *catalog, const struct site *site,
                         struct addr_map *known);
