/* The tree of nn.Modules, as text and as JSON. */
#pragma once

#include <jansson.h>

#include "tools/analysis/groups/module_tree.h"

/* For an empty tree, says why a trace may have none. */
void print_module_tree(const module_tree *tree);

json_t *module_tree_json(const module_tree *tree);
