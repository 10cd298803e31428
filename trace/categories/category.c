#include "trace/categories/category.h"

const char *const category_keys[CATEGORIES] = {"parameters",  "gradients", "optimizer_state",
                                               "activations", "kv_cache",  "workspace",
                                               "temporaries", "other"};
const char *const category_titles[CATEGORIES] = {"parameters",  "gradients", "optimizer state",
                                                 "activations", "KV cache",  "workspace",
                                                 "temporaries", "other"};
