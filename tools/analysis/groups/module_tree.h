/* The tree of nn.Modules with the memory that each had at a moment. Numbered siblings of one class
 * that have about the same are folded into one row, so a layer that differs stands out. Modules
 * with little are added up, which keeps any model to a few hundred rows. Any thread may call. */
#pragma once

#include "tools/analysis/groups/labels.h"

struct module_row {
    const struct line *name;       /* "model.layers", "0-1,3", "(12 others)" */
    const struct line *path;       /* from the root: "Llama.model.layers.{0-1,3}" */
    const struct line *class_name; /* NULL if it isn't a module */
    const struct line *shape;      /* that has the most of its own bytes; or NULL */
    struct amount amount;          /* with its descendants, over all copies */
    uint64_t own_bytes;            /* without them */
    uint64_t usual_bytes; /* if it differs from its siblings, what they each have; else 0 */
    uint32_t copies;      /* the modules that it stands for */
    uint32_t depth;
};

/* Each row is followed by its descendants, largest first. The owner frees the items. */
typedef ARRAY_OF(struct module_row) module_tree;

/* Empty if no label has a module. */
module_tree module_tree_of(const struct reading *reading, const label_amounts *labels);
