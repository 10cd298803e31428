/* torch.compile(mode="reduce-overhead") fills a CUDA graph's pool in a warm-up run, before any
 * capture. Where the shim didn't follow PyTorch's pools, such segments and tensors are recognised
 * here by their Python stack. Keeps no state. */
#pragma once

#include "trace/catalog.h"
#include "trace/ledger/tables.h"

/* The id of the catalog's newest function, if it runs the warm-up and marks are needed; else 0. */
uint32_t graph_warm_up_function(const struct catalog *catalog);

/* Sets FLAG_CAPTURE on a segment or tensor that was made beneath that function. */
void graph_warm_up_mark(const struct catalog *catalog, uint32_t function, struct event *event);

/* The same for a summary's site, which would otherwise be counted beside its events'. */
void graph_warm_up_mark_site(const struct catalog *catalog, uint32_t function,
                             struct site_key *key);
