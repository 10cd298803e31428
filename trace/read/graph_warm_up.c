#include "trace/read/graph_warm_up.h"

#include <string.h>

uint32_t graph_warm_up_function(const struct catalog *catalog)
{
    uint32_t id = catalog_last_id(catalog, TABLE_FUNCTION);
    /* The shim writes that fact when it starts to follow the pools. */
    bool is_wanted = strcmp(catalog_function(catalog, id)->name, "CUDAWarmupNode.run") == 0 &&
                     !catalog_find_named(catalog, TABLE_FACT, FACT_TORCH_ALLOC_CONF);
    return is_wanted ? id : 0;
}

void graph_warm_up_mark(const struct catalog *catalog, uint32_t function, struct event *event)
{
    bool is_segment = event->kind == EVENT_ALLOC && (event->flags & FLAG_FRAMEWORK);
    if (!is_segment && event->kind != EVENT_TENSOR_ALLOC)
        return;
    const struct python_part *part =
        catalog_python(catalog, catalog_stack(catalog, event->stack)->python);
    for (uint32_t i = 0; i < part->depth; i++)
        if (part->frames[i].function == function)
            event->flags |= FLAG_CAPTURE;
}
