/* Tells a key-value cache from other growth. Keeps no state. */
#pragma once

#include "tools/analysis/leaks/trend.h"

/* During one generation, each layer's keys and values are replaced by larger blocks at every token:
 * in a model's forward pass, or at least by whole tokens. Only certain steps tell that
 * from blocks that are regrown for ever. */
bool may_be_kv_cache(const struct series_set *set, const struct series *series,
                     const struct trend *trend);
