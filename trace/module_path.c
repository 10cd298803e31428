/* Spells the path of an nn.Module in the catalog. */
#include "trace/catalog.h"
#include "trace/text.h"

void catalog_nn_module_path(const struct catalog *catalog, uint32_t id,
                            char path[CATALOG_MAX_TEXT + 1])
{
    const char *names[CATALOG_MAX_NESTING];
    size_t count = 0, used = 0;
    for (const struct nn_module_info *module = catalog_nn_module(catalog, id);
         module->parent && count < CATALOG_MAX_NESTING;
         module = catalog_nn_module(catalog, module->parent))
        names[count++] = module->name;
    *path = '\0';
    while (count > 0 && used + 1 < CATALOG_MAX_TEXT) {
        if (used)
            path[used++] = '.';
        used += text_copy(path + used, CATALOG_MAX_TEXT + 1 - used, names[--count]) - 1;
    }
}
