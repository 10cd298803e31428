/* Spells out the path to each storage that a walk has found, and adds up those with the same path.
 * The caller holds the GIL. */
#pragma once

#include "interpose/holders/tensors.h"
#include "trace/holders.h"

/* Sets the groups and `found_bytes`. */
void groups_make(struct object_walk *walk, const struct addr_map *storages,
                 struct holders *holders);
