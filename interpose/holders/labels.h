/* Names one step of a path, such as `.weight` or `[*]`. A name comes only from the program's code:
 * a key or an index never shows, nor does an attribute that no code mentions, since setattr can
 * make one of data. The caller holds the GIL. */
#pragma once

#include "interpose/holders/walk.h"
#include "trace/holders.h"

/* What the keys of a dict are. */
enum keys { KEYS_DATA, KEYS_ATTRIBUTES, KEYS_GLOBALS };

struct label {
    char text[HOLDER_PATH_BYTES]; /* "" for a step that only the interpreter knows of */
    enum holder_kind kind;
    enum keys keys; /* if the node is a dict */
};

/* Set `walk` and the maps. */
struct path_labeller {
    struct object_walk *walk;
    struct addr_map keys;       /* of py_object *, by a hash of the dict and the value */
    struct addr_map code_names; /* of nothing */
};

/* `parent_keys` is from the parent's label. */
struct label label_of(struct path_labeller *labeller, uint32_t node, enum keys parent_keys);

void labeller_clear(struct path_labeller *labeller);
