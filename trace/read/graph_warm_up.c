#include "trace/read/graph_warm_up.h"

#include <string.h>

uint32_t graph_warm_up_function(const struct catalog *catalog)
{
    uint32_t id = catalog_last_id(catalog, TABLE_FUNCTION);
    /* A trace with this fact has FLAG_CAPTURE already: torch_start.c writes it as it hooks
     * PyTorch's private pools. */
    bool is_wanted = strcmp(catalog_function(catalog, id)->name, "CUDAWarmupNode.run") == 0 &&
                     !catalog_find_named(catalog, TABLE_FACT, FACT_TORCH_ALLOC_CONF);
    return is_wanted ? id : 0;
}

void graph_warm_up_mark_site(const struct catalog *catalog, uint32_t function, struct site_key *key)
{
    bool is_segment = key->level == LEVEL_LIVE && (key->flags & FLAG_FRAMEWORK);
    if (!is_segment && key->level != LEVEL_TENSOR)
        return;
    const struct python_part *part = stack_python(catalog, key->stack);
    for (uint32_t i = 0; i < part->depth; i++)
        if (part->frames[i].function == function)
            key->flags |= FLAG_CAPTURE;
}

void graph_warm_up_mark(const struct catalog *catalog, uint32_t function, struct event *event)
{
    if (event->kind != EVENT_ALLOC && event->kind != EVENT_TENSOR_ALLOC)
        return;
    struct site_key key = {.stack = event->stack,
                           .level = event->kind == EVENT_ALLOC ? LEVEL_LIVE : LEVEL_TENSOR,
                           .flags = event->flags & FLAG_FRAMEWORK};
    graph_warm_up_mark_site(catalog, function, &key);
    event->flags |= key.flags;
}
