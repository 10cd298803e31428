/* JAX's plugin exports none of the methods, so a preloaded definition would get no call. Instead
 * their addresses are replaced wherever the loader wrote them, which covers subclasses too. Nothing
 * is changed unless all three are found under their mangled names, which fix their parameters. */
#include "interpose/frameworks/arrays/bfc.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "interpose/frameworks/abi/xla.h"
#include "interpose/frameworks/arrays/arrays.h"
#include "interpose/patch/library.h"
#include "interpose/stacks/image.h"

typedef void *allocate_method(void *self, size_t alignment, size_t size, const void *attributes);
typedef void deallocate_method(void *self, void *addr);

struct bfc_methods {
    allocate_method *allocate;
    deallocate_method *deallocate;
    size_t (*allocated_size)(const void *self, const void *addr);
};

static struct bfc_methods theirs[OWNERS]; /* written once, before a hook can run */

ALWAYS_INLINE void *allocate(enum owner owner, void *self, size_t alignment, size_t size,
                             const void *attributes)
{
    struct array_request outer = arrays_begin(owner);
    void *addr = theirs[owner].allocate(self, alignment, size, attributes);
    struct array_request request = arrays_end(outer);
    if (addr)
        arrays_record_alloc(request, (struct array){self, addr, (uintptr_t)addr,
                                                    theirs[owner].allocated_size(self, addr)});
    else if (size > 0)
        arrays_record_failure(request, self, size);
    return addr;
}

ALWAYS_INLINE void deallocate(enum owner owner, void *self, void *addr)
{
    if (addr)
        arrays_record_free(owner, self, addr);
    theirs[owner].deallocate(self, addr);
}

#define DEFINE_HOOKS(name, owner)                                                             \
    static void *name##_allocate(void *self, size_t alignment, size_t size, const void *rest) \
    {                                                                                         \
        return allocate(owner, self, alignment, size, rest);                                  \
    }                                                                                         \
    static void name##_deallocate(void *self, void *addr)                                     \
    {                                                                                         \
        deallocate(owner, self, addr);                                                        \
    }
DEFINE_HOOKS(jax, OWNER_JAX)
DEFINE_HOOKS(tensorflow, OWNER_TENSORFLOW)

static struct bfc_library {
    const char *name; /* the start of its file's */
    enum owner owner;
    allocate_method *allocate;
    deallocate_method *deallocate;
    atomic_bool is_seen;
} libraries[] = {
    {JAX_LIBRARY, OWNER_JAX, jax_allocate, jax_deallocate, false},
    {TENSORFLOW_LIBRARY, OWNER_TENSORFLOW, tensorflow_allocate, tensorflow_deallocate, false},
};

static void note_method(const struct function_symbol *symbol, void *context)
{
    struct bfc_methods *methods = context;
    if (strcmp(symbol->name, BFC_ALLOCATE) == 0)
        methods->allocate = (allocate_method *)symbol->start;
    else if (strcmp(symbol->name, BFC_DEALLOCATE) == 0)
        methods->deallocate = (deallocate_method *)symbol->start;
    else if (strcmp(symbol->name, BFC_ALLOCATED_SIZE) == 0)
        methods->allocated_size = (__typeof__(methods->allocated_size))symbol->start;
}

static bool find_methods(uintptr_t code, struct bfc_methods *methods)
{
    struct maps maps;
    struct image image;
    if (maps_read(&maps) && image_load(&maps, code, &image)) {
        image_visit_functions(&image, true, note_method, methods);
        free(image.path);
    }
    maps_free(&maps);
    return methods->allocate && methods->deallocate && methods->allocated_size;
}

/* Frees first, so that no array is seen to be made and not to be freed. */
static void hook(const struct bfc_library *library, const struct loaded_library *loaded)
{
    struct bfc_methods *methods = &theirs[library->owner];
    if (find_methods(loaded->code, methods) &&
        library_replace_pointers(loaded, (void *)methods->deallocate,
                                 (void *)library->deallocate) &&
        library_replace_pointers(loaded, (void *)methods->allocate, (void *)library->allocate))
        arrays_note_hooked(library->owner);
}

void bfc_hook_new_libraries(void)
{
    static _Atomic uint64_t loads_seen;
    uint64_t loads = libraries_load_count();
    if (!ARRAY_HOOKS_ARE_TESTED || loads == loads_seen)
        return;
    int saved_errno = errno;
    for (struct bfc_library *library = libraries; library < libraries + COUNT_OF(libraries);
         library++) {
        if (library->is_seen)
            continue;
        struct loaded_library loaded = library_find(library->name);
        /* dlopen waits for a thread that is still relocating the library, and keeps it loaded. */
        if (loaded.path && dlopen(loaded.path, RTLD_LAZY | RTLD_NOLOAD) &&
            !atomic_exchange(&library->is_seen, true))
            hook(library, &loaded);
        free(loaded.path);
    }
    loads_seen = loads;
    errno = saved_errno;
}
