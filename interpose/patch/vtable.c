#include "interpose/patch/vtable.h"

#include <stdlib.h>

#include "base/units.h"
#include "interpose/stacks/image.h"

enum {
    HEADER_SLOTS = 2, /* the offset to the top and the type's info come before the first method */
    MOST_SLOTS = 256, /* a table doesn't say where it ends, so more than it has are copied */
};

struct vtable_search {
    void **methods;
    size_t count;
    vtable_visitor *visit;
    void *context;
};

static void visit_if_virtual(const struct function_symbol *symbol, void *context)
{
    const struct vtable_search *search = context;
    /* No method is null, and the next class's vtable begins with a zero. */
    for (size_t i = 0; i < search->count && search->methods[i]; i++) {
        if ((uintptr_t)search->methods[i] == symbol->start) {
            search->visit(symbol->name, &search->methods[i], search->context);
            return;
        }
    }
}

/* AddressSanitizer would report the slots that are read past the vtable's end. */
__attribute__((no_sanitize_address)) void **vtable_copy(void *object, const void *code,
                                                        vtable_visitor *visit, void *context)
{
    void *volatile *table = *(void ***)object - HEADER_SLOTS;
    struct maps maps;
    const struct mapping *home = maps_read(&maps) ? maps_at(&maps, (uintptr_t)table) : NULL;
    size_t slots = home ? min_u64((void **)home->end - table, MOST_SLOTS) : 0;
    void **copy = slots > HEADER_SLOTS ? malloc(slots * sizeof *copy) : NULL;
    for (size_t i = 0; copy && i < slots; i++)
        copy[i] = table[i];
    struct image image;
    if (copy && image_load(&maps, (uintptr_t)code, &image)) {
        struct vtable_search search = {copy + HEADER_SLOTS, slots - HEADER_SLOTS, visit, context};
        image_visit_functions(&image, true, visit_if_virtual, &search);
        free(image.path);
    }
    maps_free(&maps);
    return copy;
}

void vtable_install(void *object, void **copy)
{
    __atomic_store_n((void ***)object, copy + HEADER_SLOTS, __ATOMIC_RELEASE);
}
