/* Finds roots for the objects that no module or frame leads to, as the collector would: one with
 * more references than other objects account for is held by native code, and the rest is garbage.
 * The caller holds the GIL. */
#pragma once

#include "interpose/holders/walk.h"

/* For a walk that has been expanded to its end. Adds roots, and expands it again, until it has
 * every instance of `tensor_type`. */
void unreached_add(struct object_walk *walk, py_object *tensor_type);
