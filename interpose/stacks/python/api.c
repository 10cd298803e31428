#include "interpose/stacks/python/api.h"

#include <string.h>

#include "base/macros.h"

struct python_api python_api;

#define ROW(name, ...) {#name, offsetof(struct python_api, name)},
static const struct api_row {
    const char *name;
    size_t offset;
} rows[] = {PYTHON_API(ROW) ROW(PyDict_GetItemStringRef)};

void python_api_note(struct python_api *api, const char *name, uintptr_t address)
{
    for (const struct api_row *row = rows; row < rows + COUNT_OF(rows); row++)
        if (strcmp(name, row->name) == 0)
            memcpy((char *)api + row->offset, &address, sizeof address);
}
