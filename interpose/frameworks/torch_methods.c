#include "interpose/frameworks/torch_methods.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "interpose/frameworks/torch.h"
#include "interpose/patch/vtable.h"

static const struct {
    enum torch_method method;
    const char *name;
} rows[] = {
#define ROW(method, name) {METHOD_##method, name},
    TORCH_METHODS(ROW)
#undef ROW
};

/* The signature sums the hashes of the bare method names, so that it is the same for every build of
 * a release. Destructors, and a compiler's aliases such as NAME.localalias, don't count. */
static void note_method(const char *symbol, void **slot, void *context)
{
    struct torch_methods *methods = context;
    const char *class_name = strstr(symbol, TORCH_NATIVE_CLASS);
    if (!class_name || strchr(symbol, '.'))
        return;
    const char *name = class_name + strlen(TORCH_NATIVE_CLASS);
    char *identifier;
    size_t length = strtoul(name, &identifier, 10);
    if (length > 0 && length <= strlen(identifier))
        methods->signature += hash_bytes(HASH_SEED, identifier, length);
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        if (strcmp(name, rows[i].name) == 0)
            methods->slots[rows[i].method] = slot;
}

struct torch_methods torch_methods_find(const void *code)
{
    /* A C++ program that names the variable has the live copy of it (a copy relocation), and the
     * library's own stays NULL. So look as the dynamic loader does: in the global scope first. */
    void **variable = dlsym(RTLD_DEFAULT, TORCH_ALLOCATOR_VARIABLE);
    if (!variable)
        variable = torch_find_beside(code, TORCH_ALLOCATOR_VARIABLE);
    struct torch_methods methods = {.allocator = variable ? *variable : NULL};
    if (methods.allocator)
        methods.vtable = vtable_copy(methods.allocator, code, note_method, &methods);
    return methods;
}

bool torch_override(const struct torch_methods *methods, enum torch_method method, void *ours,
                    void *theirs)
{
    void **slot = methods->slots[method];
    if (slot) {
        memcpy(theirs, slot, sizeof *slot);
        *slot = ours;
    }
    return slot != NULL;
}

void torch_methods_install(const struct torch_methods *methods)
{
    if (methods->signature)
        vtable_install(methods->allocator, methods->vtable);
    else
        free(methods->vtable);
}
